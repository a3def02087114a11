"""Keeps a project's test run away from its broker and its store, as Django keeps it from its mail server."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from actors.broker.messages import Message
from actors.broker.topology import Route
from actors.errors import UsageError
from actors.sending import StoreAccess, ToBroker

if TYPE_CHECKING:
    from actors.app import App
    from actors.connections.transaction import Transaction
    from actors.jobs import Loop, Task
    from actors.store.database import Database
    from actors.store.sql import PlainScript, Script
    from actors.tracked.status import RunStatus

T = TypeVar("T")


def is_testing() -> bool:
    """Whether `setup_test_environment` is in force, as it is under `manage.py test` and pytest-django.

    The documented sign, `mail.outbox`, will not do: a mail backend can make that in production.
    """
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")


class UnlessTesting(ToBroker, frozen=True):
    """In a test run, what is sent outside a sandbox is checked and then goes nowhere."""

    def send(self, messages: Iterable[tuple[Route, Message]]) -> None:
        if not is_testing():
            super().send(messages)

    def trigger(self, loop: "Loop[Any, Any]") -> None:
        if not is_testing():
            super().trigger(loop)

    def store(self, app: "App") -> StoreAccess:
        return _in_memory(app.name) if is_testing() else super().store(app)

    def wait(self, task: "Task[Any, Any]", id: str, limit: float) -> "RunStatus[Any]":
        return _if_ended(task, id) if is_testing() else super().wait(task, id, limit)

    async def wait_async(self, task: "Task[Any, Any]", id: str, limit: float) -> "RunStatus[Any]":
        return _if_ended(task, id) if is_testing() else await super().wait_async(task, id, limit)


def _if_ended(task: "Task[Any, Any]", id: str) -> "RunStatus[Any]":
    if not (status := task.status(id)).has_ended:
        raise UsageError("In a test, jobs run only in a sandbox. Send and wait inside `with Sandbox(app)`.")
    return status


class _InMemory:
    """A store whose rows can be asked after, and which nothing runs."""

    def __init__(self, app: str) -> None:
        from actors.store.database import IN_MEMORY
        from actors.store.store import Store

        self._db = Store(IN_MEMORY, app)

    def use(self, function: "Callable[[Database], T]") -> T:
        return function(self._db)

    def within(self, transaction: "Transaction", script: "Script[T]", wake: Iterable[str] = ()) -> "PlainScript[T]":
        yield from ()
        return self._db.play(script)

    def wake(self, jobs: Iterable[str]) -> None: ...
    def prepare(self) -> None: ...


_in_memory = functools.cache(_InMemory)
