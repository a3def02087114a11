"""Looks after Django's database connections around each run, as Django does around a request."""

# mypy: disable-error-code="import-untyped"

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import connections

T = TypeVar("T")
_idle: list[ThreadPoolExecutor] = []


def looked_after() -> Iterator[None]:
    # Only a test, which runs jobs on its own thread, has a transaction open before a run.
    tests = [each for each in connections.all(initialized_only=True) if each.in_atomic_block]
    context, thread = ThreadSensitiveContext(), _OrmThread(tests)  # type: ignore[no-untyped-call,unused-ignore]
    # As `async with context` would, which a hook cannot use. Each run has a copy of the context variables.
    SyncToAsync.thread_sensitive_context.set(context)
    SyncToAsync.context_to_thread_executor[context] = thread  # type: ignore[assignment,unused-ignore]
    _tidy(tests)
    try:
        yield
    finally:
        thread.give_back()
        _tidy(tests)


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

    def give_back(self) -> None:
        self._has_ended = True
        if thread := self._thread:
            thread.submit(self._end).add_done_callback(lambda _: _idle.append(thread))

    def _begin(self) -> None:
        _tidy([])
        for connection in self._tests:  # so that the run sees the test's rows
            connection.inc_thread_sharing()
            connections[connection.alias] = connection

    def _end(self) -> None:
        for connection in self._tests:
            del connections[connection.alias]
            connection.dec_thread_sharing()
        _tidy([])


def _take_thread() -> ThreadPoolExecutor:
    try:
        return _idle.pop()
    except IndexError:
        return ThreadPoolExecutor(1, "orm")
