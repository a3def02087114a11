"""Looks after Django's database connections around each run, as Django does around a request."""

# mypy: disable-error-code="import-untyped"

import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import connections
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from actors.django.destination import is_testing

T = TypeVar("T")
_idle: list[ThreadPoolExecutor] = []
_made_by_tests = weakref.WeakSet[Any]()


@receiver(connection_created)  # type: ignore[untyped-decorator]
def _note(connection: Any, **_: object) -> None:
    if is_testing():
        _made_by_tests.add(connection)


def looked_after() -> Iterator[None]:
    # Only a test, which runs jobs on its own thread, has a transaction open before a run.
    tests = [each for each in connections.all(initialized_only=True) if each.in_atomic_block]
    # An async test runs them on another thread.
    borrowed = [] if tests else [each for each in list(_made_by_tests) if _is_in_a_test_case(each)]
    tests += borrowed
    _borrow(borrowed)
    context, thread = ThreadSensitiveContext(), _OrmThread(tests)
    # As `async with context` would, which a hook cannot use. Each run has a copy of the context variables.
    SyncToAsync.thread_sensitive_context.set(context)
    SyncToAsync.context_to_thread_executor[context] = thread
    _tidy(tests)
    try:
        yield
    finally:
        thread.release()
        _tidy(tests)
        _give_back(borrowed)


def _is_in_a_test_case(connection: Any) -> bool:
    return any(block._from_testcase for block in connection.atomic_blocks)


def _borrow(tests: list[Any]) -> None:
    """Makes a test's connections this thread's too, so that a run sees the test's rows."""
    for connection in tests:
        connection.inc_thread_sharing()
        connections[connection.alias] = connection


def _give_back(tests: list[Any]) -> None:
    for connection in tests:
        del connections[connection.alias]
        connection.dec_thread_sharing()


def _tidy(tests: list[Any]) -> None:
    for connection in connections.all(initialized_only=True):
        if connection in tests:
            continue
        if connection.in_atomic_block:  # left open by a run. Later runs' work would join it, and never commit
            connection.close()
            del connections[connection.alias]
        else:
            connection.close_if_unusable_or_obsolete()
            connection.queries_log.clear()


class _OrmThread(Executor):
    """The thread, and so the connection, of one run's async queries. It is taken at the first of them."""

    def __init__(self, tests: list[Any]) -> None:
        self._tests, self._has_ended = tests, False
        self._thread: ThreadPoolExecutor | None = None

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if self._has_ended:  # the run has left an asyncio task behind
            return SyncToAsync.single_thread_executor.submit(function, *args, **kwargs)
        if self._thread is None:
            self._thread = _take_thread()
            self._thread.submit(self._begin)
        return self._thread.submit(function, *args, **kwargs)

    def release(self) -> None:
        self._has_ended = True
        if thread := self._thread:
            thread.submit(self._end).add_done_callback(lambda _: _idle.append(thread))

    def _begin(self) -> None:
        _tidy([])
        _borrow(self._tests)

    def _end(self) -> None:
        _give_back(self._tests)
        _tidy([])


def _take_thread() -> ThreadPoolExecutor:
    try:
        return _idle.pop()
    except IndexError:
        return ThreadPoolExecutor(1, "orm")
