"""Manages Django's database connections around each run, as Django does around a request.

A run has one set of connections, with one for each database. Its `around` hooks, its handler and the thread of its
async queries all use that set. So what a hook sets on a connection, such as a tenant's schema, holds for every query of
the run.
"""

# mypy: disable-error-code="import-untyped"

import asyncio
import contextlib
import os
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, InvalidStateError, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from actors.django import commits, internals
from actors.django.queries import Queries, has_tenants
from actors.django.under_test import is_testing
from actors.process import blocking_calls
from actors.run import Interrupt

T = TypeVar("T")
_OF_THIS_RUN = ContextVar[list[Any] | None]("connections", default=None)
_idle_threads: list[ThreadPoolExecutor] = []
# Unused sets of connections, for runs on the event loop to reuse. Other runs use their worker thread's connections.
_idle_sets: list[list[Any]] = []
_without_driver: set[str] = set()  # the aliases of databases whose driver cannot be loaded
_made_by_tests = weakref.WeakSet[Any]()


@receiver(connection_created)  # type: ignore[untyped-decorator]
def _prepare_for_tests(connection: Any, **_: object) -> None:
    if is_testing():
        _made_by_tests.add(connection)
        commits.stand_in_for_commits()  # in case the test runner could not be detected when Django started


def managed_connections() -> Iterator[None]:
    """The app's first `around` hook, which gives each run its connections and cleans them up afterwards."""
    yield from _on_the_event_loop() if _is_on_an_event_loop() else _on_a_thread()


def enter_event_loop() -> None:
    """Makes the run's connections current on the event loop, for an async handler whose hooks ran on another thread."""
    _adopt(_OF_THIS_RUN.get() or [])


def usable_here() -> list[Any]:
    """The connections that this thread may use.

    In an async handler there are none, since the run's connections belong to the thread that runs its queries.
    """
    if _OF_THIS_RUN.get() and _is_on_an_event_loop() and not os.environ.get("DJANGO_ALLOW_ASYNC_UNSAFE"):
        return []
    return list(connections.all(initialized_only=True))


def _on_the_event_loop() -> Iterator[None]:
    """Gives a run on the event loop a set of connections, and takes it back afterwards.

    The event loop must never wait for the database, so the cleanup is done on the run's `_OrmThread`.
    """
    ours = _take_set()
    _adopt(ours)
    tenants = _tenants_of(ours)
    thread = _begin(ours, to_tidy=ours)

    def put_back() -> None:
        _restore(tenants)
        if all(_tidy(each) for each in ours):
            _idle_sets.append(ours)
        else:
            _close(ours)

    try:
        yield
    finally:
        if thread.is_taken or any(each.connection is not None for each in ours):
            thread.release(then=put_back)
        else:
            thread.release()
            put_back()


def _on_a_thread() -> Iterator[None]:
    """Wraps a run on a worker thread, which uses that thread's own connections."""
    with _borrowing_from_an_async_test() if _made_by_tests else contextlib.nullcontext():
        every = _one_for_each_database(connections.__getitem__)
        ours = [each for each in every if not _belongs_to_the_caller(each)]
        for connection in ours:
            _tidy(connection)
        tenants = _tenants_of(every)
        thread = _begin(every, to_tidy=[])
        queries = Queries(every)
        try:
            # This lets other threads use the connections too, as an async handler on the event loop's thread must.
            with queries, blocking_calls.ended_by(queries.cancel):
                yield
        except Interrupt:  # the timeout may have interrupted a commit or a fetch, and left the connection unusable
            _close(ours)
            raise
        finally:
            if thread.is_busy:  # the ORM thread is still in a call that the handler has stopped waiting for
                _disown(ours)
                thread.release(then=lambda: _close(ours))
                _restore([(each, tenant) for each, tenant in tenants if each not in ours])
            else:
                thread.release()
                _restore(tenants)
                _disown([each for each in ours if not _tidy(each)])


def _begin(every: list[Any], to_tidy: list[Any]) -> "_OrmThread":
    """Makes the run's `sync_to_async` calls use a thread of its own, and returns that thread's executor.

    Each run has its own copy of the context variables, so nothing here has to be undone.
    """
    thread = _OrmThread(every, to_tidy)
    internals.send_sync_calls_to(thread)
    _OF_THIS_RUN.set(every)
    return thread


def _is_on_an_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _one_for_each_database(connection_for: Callable[[str], Any]) -> list[Any]:
    """Gets a connection object for each database. This does not connect, since Django does so at the first query."""
    found = []
    for alias in connections:
        if alias not in _without_driver:
            try:
                found.append(connection_for(alias))
            except ImproperlyConfigured:  # a missing driver should fail only the runs that use this database
                _without_driver.add(alias)
    return found


def _take_set() -> list[Any]:
    try:
        return _idle_sets.pop()
    except IndexError:
        return _one_for_each_database(connections.create_connection)


def _adopt(some: list[Any]) -> None:
    """Makes these the connections that `django.db.connections` gives in this thread or context."""
    for connection in some:
        connections[connection.alias] = connection


def _disown(some: list[Any]) -> None:
    """Undoes `_adopt`, so that Django makes new connections here when it next needs them."""
    for connection in some:
        del connections[connection.alias]


def _close(some: list[Any]) -> None:
    for connection in some:
        with _shared([connection]):
            connection.close()


@contextlib.contextmanager
def _shared(some: list[Any]) -> Iterator[None]:
    """Lifts Django's check that a connection is used only by the thread that made it."""
    for connection in some:
        internals.share(connection)
    try:
        yield
    finally:
        for connection in some:
            internals.stop_sharing(connection)


def _tidy(connection: Any) -> bool:
    """Closes a connection if it is broken or too old. Returns whether another run may reuse the object."""
    if connection.connection is None and not internals.is_in_atomic(connection):
        return True
    with _shared([connection]):
        # A run has left `atomic()` open. Later runs' work would join that transaction, and never commit.
        if internals.is_in_atomic(connection):
            connection.close()
            return False
        connection.close_if_unusable_or_obsolete()
        internals.forget_queries(connection)
    return True


def _tenants_of(some: list[Any]) -> list[tuple[Any, object]]:
    """Notes the current tenant of each connection, so that a tenant which the run sets can be undone afterwards."""
    return [(each, each.tenant) for each in some if has_tenants(each)]


def _restore(tenants: list[tuple[Any, object]]) -> None:
    for connection, tenant in tenants:
        if connection.tenant is not tenant:
            connection.set_tenant(tenant)


def _belongs_to_the_caller(connection: Any) -> bool:
    """Whether a test is using the connection. A sandbox runs jobs on the test's thread, and must not close it."""
    return internals.is_in_atomic(connection) or (connection.connection is not None and is_testing())


@contextlib.contextmanager
def _borrowing_from_an_async_test() -> Iterator[None]:
    """Makes this thread use a Django `TestCase`'s connections during the block.

    In an async test, the sandbox runs jobs on another thread, and they must still see the test's uncommitted rows.
    """
    tests = [each for each in list(_made_by_tests) if internals.is_in_a_test_case(each)]
    borrowed = [each for each in tests if connections[each.alias] is not each]
    _adopt(borrowed)
    try:
        with _shared(borrowed):
            yield
    finally:
        _disown(borrowed)


class _OrmThread(Executor):
    """The executor for one run's async queries. It takes a thread from a shared pool at the first query."""

    def __init__(self, every: list[Any], to_tidy: list[Any]) -> None:
        self._every = every
        self._to_tidy = to_tidy
        self._thread: ThreadPoolExecutor | None = None
        self._unfinished: set[object] = set()  # the futures of the calls that are queued or running
        self._has_ended = False

    @property
    def is_taken(self) -> bool:
        return self._thread is not None

    @property
    def is_busy(self) -> bool:
        return bool(self._unfinished)

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Queues a call on the run's thread, and returns its future.

        The future is never marked as running, so it can be cancelled during the call. That cancels the current query.
        """
        if self._has_ended:  # the caller is an asyncio task that has outlived its run
            return internals.shared_sync_thread().submit(function, *args, **kwargs)
        outcome = Future[T]()
        queries = Queries(self._every, is_abandoned=lambda: self._has_ended or outcome.cancelled())
        outcome.add_done_callback(lambda _: queries.cancel())
        self._unfinished.add(outcome)
        self._take_thread().submit(self._call, partial(function, *args, **kwargs), queries, outcome)
        return outcome

    def _call(self, function: Callable[[], T], queries: Queries, outcome: Future[T]) -> None:
        try:
            with queries:
                settle = outcome.cancel if outcome.cancelled() else partial(outcome.set_result, function())
        except BaseException as error:
            settle = partial(outcome.set_exception, error)
        # Do this before setting the outcome, since the run may end as soon as it has that.
        self._unfinished.remove(outcome)
        with contextlib.suppress(InvalidStateError):  # the future was cancelled meanwhile
            settle()

    def release(self, then: Callable[[], None] | None = None) -> None:
        """Returns the thread to the pool once its queued calls are done. The thread first calls `then`, if given."""
        self._has_ended = True
        if then:
            self._take_thread().submit(then)
        if thread := self._thread:
            thread.submit(_disown, self._every).add_done_callback(lambda _: _idle_threads.append(thread))

    def _take_thread(self) -> ThreadPoolExecutor:
        if self._thread is None:
            try:
                self._thread = _idle_threads.pop()
            except IndexError:
                self._thread = ThreadPoolExecutor(1, "orm")
            self._thread.submit(self._begin)
        return self._thread

    def _begin(self) -> None:
        _adopt(self._every)
        for connection in self._to_tidy:
            _tidy(connection)
