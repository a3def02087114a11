"""Looks after Django's database connections around each run, as Django does around a request.

A run has one set of connections. Its `around` hooks, its handler and the thread of its async queries all see that set,
so what a hook has chosen on a connection, such as a tenant's schema, holds for every query of the run.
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
_idle_sets: list[list[Any]] = []  # for runs on the event loop, which have no thread to keep connections for them
_without_driver: set[str] = set()  # aliases
_made_by_tests = weakref.WeakSet[Any]()


@receiver(connection_created)  # type: ignore[untyped-decorator]
def _prepare_for_tests(connection: Any, **_: object) -> None:
    if is_testing():
        _made_by_tests.add(connection)
        commits.stand_in_for_commits()  # under a test runner that we could not know as Django started


def looked_after() -> Iterator[None]:
    """The app's first `around` hook."""
    with _on_the_event_loop() if _is_on_an_event_loop() else _on_a_thread():
        yield


def enter_event_loop() -> None:
    """For an async handler whose hooks have run on a worker thread."""
    _adopt(_OF_THIS_RUN.get() or [])


def usable_here() -> list[Any]:
    """This thread's connections. Those that an async handler sees belong to the thread of its queries."""
    if _OF_THIS_RUN.get() and _is_on_an_event_loop() and not os.environ.get("DJANGO_ALLOW_ASYNC_UNSAFE"):
        return []
    return list(connections.all(initialized_only=True))


@contextlib.contextmanager
def _on_the_event_loop() -> Iterator[None]:
    """Nothing here may wait for the database, so the thread of the run's queries does all the tidying."""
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


@contextlib.contextmanager
def _on_a_thread() -> Iterator[None]:
    with _borrowing_from_an_async_test():
        every = _one_for_each_database(connections.__getitem__)
        ours = [each for each in every if not _belongs_to_the_caller(each)]
        for connection in ours:
            _tidy(connection)
        tenants = _tenants_of(every)
        thread = _begin(every, to_tidy=[])
        queries = Queries()
        try:
            # Shared, since an async handler has them on the event loop's thread.
            with _shared(every), queries.watching(every), blocking_calls.ended_by(queries.cancel):
                yield
        except Interrupt:  # it may have struck in a commit or a fetch, which `Queries` does not see
            _close(ours)
            raise
        finally:
            if thread.is_busy:  # with a call that the handler has given up waiting for
                _disown(ours)
                thread.release(then=lambda: _close(ours))
                _restore([(each, tenant) for each, tenant in tenants if each not in ours])
            else:
                thread.release()
                _restore(tenants)
                _disown([each for each in ours if not _tidy(each)])


def _begin(every: list[Any], to_tidy: list[Any]) -> "_OrmThread":
    """Each run has a copy of the context variables, so nothing here has to be undone."""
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
    """None of them connects before its first query."""
    found = []
    for alias in connections:
        if alias not in _without_driver:
            try:
                found.append(connection_for(alias))
            except ImproperlyConfigured:  # only a run that uses this database is to fail
                _without_driver.add(alias)
    return found


def _take_set() -> list[Any]:
    try:
        return _idle_sets.pop()
    except IndexError:
        return _one_for_each_database(connections.create_connection)


def _adopt(some: list[Any]) -> None:
    for connection in some:
        connections[connection.alias] = connection


def _disown(some: list[Any]) -> None:
    for connection in some:
        del connections[connection.alias]


def _close(some: list[Any]) -> None:
    for connection in some:
        with _shared([connection]):
            connection.close()


@contextlib.contextmanager
def _shared(some: list[Any]) -> Iterator[None]:
    for connection in some:
        internals.share(connection)
    try:
        yield
    finally:
        for connection in some:
            internals.stop_sharing(connection)


def _tidy(connection: Any) -> bool:
    """Closes it if it is broken or old. Says whether another run may have it."""
    if connection.connection is None and not internals.is_in_atomic(connection):
        return True
    with _shared([connection]):
        if internals.is_in_atomic(connection):  # left open by a run. Later runs' work would join it, and never commit
            connection.close()
            return False
        connection.close_if_unusable_or_obsolete()
        internals.forget_queries(connection)
    return True


def _tenants_of(some: list[Any]) -> list[tuple[Any, object]]:
    """A tenant that a run has set would otherwise outlast it."""
    return [(each, each.tenant) for each in some if has_tenants(each)]


def _restore(tenants: list[tuple[Any, object]]) -> None:
    for connection, tenant in tenants:
        if connection.tenant is not tenant:
            connection.set_tenant(tenant)


def _belongs_to_the_caller(connection: Any) -> bool:
    """A sandbox runs jobs on its caller's thread, and must not close what that is using."""
    return internals.is_in_atomic(connection) or (connection.connection is not None and is_testing())


@contextlib.contextmanager
def _borrowing_from_an_async_test() -> Iterator[None]:
    """Its sandbox runs jobs on another thread, where they must see the rows of the `TestCase` all the same."""
    tests = [each for each in list(_made_by_tests) if internals.is_in_a_test_case(each)]
    borrowed = [each for each in tests if connections[each.alias] is not each]
    _adopt(borrowed)
    try:
        with _shared(borrowed):
            yield
    finally:
        _disown(borrowed)


class _OrmThread(Executor):
    """The thread of one run's async queries. It is taken at the first of them."""

    def __init__(self, every: list[Any], to_tidy: list[Any]) -> None:
        self._every, self._to_tidy = every, to_tidy
        self._thread: ThreadPoolExecutor | None = None
        self._unfinished: set[object] = set()  # the calls that wait or run
        self._has_ended = False

    @property
    def is_taken(self) -> bool:
        return self._thread is not None

    @property
    def is_busy(self) -> bool:
        return bool(self._unfinished)

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """The future stays pending while the function runs, so that cancelling it works, and cancels the query."""
        if self._has_ended:  # the run has left an asyncio task behind
            return internals.shared_sync_thread().submit(function, *args, **kwargs)
        outcome = Future[T]()
        queries = Queries(is_abandoned=lambda: self._has_ended or outcome.cancelled())
        outcome.add_done_callback(lambda _: queries.cancel())
        self._unfinished.add(outcome)
        self._taken().submit(self._call, partial(function, *args, **kwargs), queries, outcome)
        return outcome

    def _call(self, function: Callable[[], T], queries: Queries, outcome: Future[T]) -> None:
        try:
            with _shared(self._every), queries.watching(self._every):
                settle = outcome.cancel if outcome.cancelled() else partial(outcome.set_result, function())
        except BaseException as error:
            settle = partial(outcome.set_exception, error)
        self._unfinished.remove(outcome)  # first, since the run may end as soon as it has the outcome
        with contextlib.suppress(InvalidStateError):  # it was cancelled meanwhile
            settle()

    def release(self, then: Callable[[], None] | None = None) -> None:
        """`then` is called on the thread, after the run's last call."""
        self._has_ended = True
        if then:
            self._taken().submit(then)
        if thread := self._thread:
            thread.submit(_disown, self._every).add_done_callback(lambda _: _idle_threads.append(thread))

    def _taken(self) -> ThreadPoolExecutor:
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
