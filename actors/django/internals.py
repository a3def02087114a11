"""Wraps each undocumented name that we use from Django and asgiref in a function.

If a new release of either renames one, the call that needs it raises `UnsupportedDjango`, and nothing is sent.
"""

# mypy: disable-error-code="import-untyped"

import inspect
import sys
import weakref
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import django
from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.apps import apps

from actors.errors import UsageError


class UnsupportedDjango(UsageError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"Perennial needs `{name}`, which Django {django.get_version()} or its asgiref no longer has. Upgrade"
            " Perennial, or go back to the versions that you had."
        )


def _get(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        raise UnsupportedDjango(name) from None


def is_starting() -> bool:
    """Whether `django.setup()` is importing the models, or calling the apps' `ready` methods."""
    return bool(_get(apps, "apps_ready") and not apps.ready)


def is_test_environment_set_up() -> bool:
    """Whether Django's `setup_test_environment` is in force.

    The documented sign, `mail.outbox`, is unreliable: an email backend can create it in production.
    """
    set_up = getattr(sys.modules.get("django.test.utils"), "setup_test_environment", None)
    if set_up is None:
        return False
    if hasattr(_get(sys.modules["django.test.utils"], "_TestState"), "saved_data"):
        return True
    # A missing attribute means "no test" only if this version of Django still sets it during tests.
    if "saved_data" not in inspect.unwrap(set_up).__code__.co_names:
        raise UnsupportedDjango("saved_data")
    return False


def is_in_atomic(connection: Any) -> bool:
    return bool(_get(connection, "in_atomic_block"))


def is_autocommit_on(connection: Any) -> bool:
    """Whether autocommit is on. The public `get_autocommit` would connect to the database, which a test may forbid."""
    return bool(_get(connection, "autocommit"))


def own_blocks(connection: Any) -> list[Any]:
    """The open `atomic()` blocks, outermost first, without those that a `TestCase` puts around a test."""
    return [block for block in _get(connection, "atomic_blocks") if not _get(block, "_from_testcase")]


def is_in_a_test_case(connection: Any) -> bool:
    return len(own_blocks(connection)) < len(connection.atomic_blocks)


def commit_hooks(connection: Any) -> list[Callable[[], None]]:
    """The functions given to `on_commit` that no rollback has discarded."""
    return [hook for _, hook, *_ in _get(connection, "run_on_commit")]


def send_sync_calls_to(executor: Executor) -> None:
    """Has `sync_to_async` use this executor in the current context.

    The public way, `async with ThreadSensitiveContext()`, cannot be used in a sync hook.
    """
    context = ThreadSensitiveContext()
    _get(SyncToAsync, "context_to_thread_executor")[context] = executor
    _get(SyncToAsync, "thread_sensitive_context").set(context)


def shared_sync_thread() -> Executor:
    """The executor on which `sync_to_async` runs a function outside any request."""
    executor: Executor = _get(SyncToAsync, "single_thread_executor")
    return executor


def forget_queries(connection: Any) -> None:
    """Clears the queries that `DEBUG` logs. The public `reset_queries` covers only the calling thread's connections."""
    _get(connection, "queries_log").clear()


def execute_wrappers(connection: Any) -> list[Callable[..., object]]:
    """The list that the public `execute_wrapper` adds to. That one's `with` block costs as much as a quick run."""
    wrappers: list[Callable[..., object]] = _get(connection, "execute_wrappers")
    return wrappers


def receivers_of(signal: Any) -> list[object]:
    """All the functions that are connected to a signal, for any sender. One that has been deleted may be None."""
    return [each() if isinstance(each, weakref.ref) else each for _, each, *_ in _get(signal, "receivers")]


def share(connection: Any) -> None:
    """Lets other threads use the connection, until `stop_sharing`."""
    _get(connection, "inc_thread_sharing")()


def stop_sharing(connection: Any) -> None:
    _get(connection, "dec_thread_sharing")()
