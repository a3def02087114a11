"""Patches database libraries' commit methods, so that `Sandbox(eager=True)` can run tasks right after a commit.

The libraries' own events are not enough. psycopg has none, SQLAlchemy's fire while the connection is still busy, and
Django's never fire in a `TestCase`.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any
from unittest import mock

# The methods to patch, by module and then by class. All are public.
_METHODS = {
    "django.db.transaction": {"Atomic": ["__exit__"]},
    "django.db.backends.base.base": {"BaseDatabaseWrapper": ["commit"]},
    "psycopg": {
        "Connection": ["commit"],
        "Transaction": ["__exit__"],
        "AsyncConnection": ["commit"],
        "AsyncTransaction": ["__aexit__"],
    },
    "sqlalchemy.engine": {"Transaction": ["commit", "__exit__"]},
    "sqlalchemy.orm": {"SessionTransaction": ["commit", "__exit__"]},
    "sqlalchemy.ext.asyncio": {
        "AsyncConnection": ["commit"],
        "AsyncTransaction": ["commit", "__aexit__"],
        "AsyncSession": ["commit"],
        "AsyncSessionTransaction": ["commit", "__aexit__"],
    },
}
_IS_COMMITTING = ContextVar("is_committing", default=False)


@contextlib.contextmanager
def calling_after_commits(then: Callable[[], None], then_async: Callable[[], Awaitable[None]]) -> Iterator[None]:
    """Calls `then`, or awaits `then_async`, after each commit in the libraries that are imported by now.

    The callback may also be called after a savepoint or a rollback.
    """
    with contextlib.ExitStack() as patches:
        for module in _METHODS.keys() & sys.modules.keys():
            for class_name, names in _METHODS[module].items():
                owner = getattr(sys.modules[module], class_name)
                for name in names:
                    method = getattr(owner, name)
                    is_async = inspect.iscoroutinefunction(method)
                    wrapper = _followed_async(method, then_async) if is_async else _followed(method, then)
                    patches.enter_context(mock.patch.object(owner, name, functools.wraps(method)(wrapper)))
        yield


@contextlib.contextmanager
def _committing() -> Iterator[bool]:
    """Yields whether this is the outermost call, since one library may commit by calling another."""
    is_outermost = not _IS_COMMITTING.get()
    token = _IS_COMMITTING.set(True)
    try:
        yield is_outermost
    finally:
        _IS_COMMITTING.reset(token)


def _followed(method: Callable[..., Any], then: Callable[[], None]) -> Callable[..., Any]:
    def wrapper(*args: object, **kwargs: object) -> Any:
        with _committing() as is_outermost:
            result = method(*args, **kwargs)
        if is_outermost:
            then()
        return result

    return wrapper


def _followed_async(method: Callable[..., Any], then: Callable[[], Awaitable[None]]) -> Callable[..., Any]:
    async def wrapper(*args: object, **kwargs: object) -> Any:
        with _committing() as is_outermost:
            result = await method(*args, **kwargs)
        if is_outermost:
            await then()
        return result

    return wrapper
