"""Makes a send inside `atomic()` commit or roll back with that transaction."""

# mypy: disable-error-code="import-untyped"

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.db import connections as databases
from django.db import transaction

from actors.app import App
from actors.django import connections, internals
from actors.django.commits import AfterAllCommits
from actors.django.under_test import is_testing

T = TypeVar("T")
_IMMEDIATE = ContextVar("immediate", default=False)


@contextlib.contextmanager
def immediately() -> Iterator[None]:
    """Sends inside this block leave at once, even if the transaction around them is rolled back later."""
    token = _IMMEDIATE.set(True)
    try:
        yield
    finally:
        _IMMEDIATE.reset(token)


class Transactions:
    """Implements `Framework` for Django. That protocol, in `actors/definitions.py`, describes each method."""

    def __init__(self, app: App, alias: str | None) -> None:
        """`alias` names the database that is also the store, or is None if there is no such database."""
        self._app = app
        self._alias = alias
        self.warnings: list[str] = []
        self._from_the_start: list[Callable[[object], object]] = []

    def connection(self) -> Any:
        """The connection to the store's database, if this thread has a transaction open on it."""
        return next((each for each in _to_join() if each.alias == self._alias), None)

    def write(self, write: Callable[[object], None]) -> None:
        store = self.connection()
        if others := self._others(store):
            AfterAllCommits(partial(write, store or self._idle_store()), others, store)
        else:
            write(store)

    def _idle_store(self) -> Any:
        """The connection for a send that waits for another database's commit, or None to send in the usual way.

        It is Django's connection to the store's database. A send on it is written to the outbox table, so it succeeds
        after the commit even if the broker is down.
        """
        settings = self._app.settings
        if self._alias is None or settings.named_store != settings.app_store or is_testing():
            return None  # a test may be forbidden to use that database
        return databases[self._alias]

    def change_schedule(self, change: Callable[[object], T]) -> T | None:
        if internals.is_starting():
            # Postpone the change, for the supervisor to apply when it loads the app. Every process runs Django's
            # start-up code, including web servers before they fork, `migrate`, and test runs before their databases
            # exist.
            self._from_the_start.append(change)
            return None
        store = self.connection()
        if store is None or not (others := self._others(store)):
            return change(store)
        with transaction.atomic(store.alias):  # make the change and roll it back, only to learn its result now
            result = change(store)
            transaction.set_rollback(True, store.alias)
        AfterAllCommits(partial(change, store), others, store)
        return result

    def write_schedules_from_the_start(self, db: object) -> None:
        for change in self._from_the_start:
            change(db)

    def _others(self, store: Any) -> list[Any]:
        """The connections to other databases, whose commits a write has to wait for."""
        if store is not None and not tells_of_its_commit(store):
            return []
        return [each for each in _to_join() if each is not store and tells_of_its_commit(each)]

    def is_in_transaction(self) -> bool:
        return bool(in_transactions())

    async def in_thread(self, function: Callable[[], T]) -> T:
        """Calls the function on a thread, so that it does not block the event loop.

        It uses the ORM's thread if that has a transaction open, or if the app has `on_send` hooks, which may read the
        tenant from its connection. Otherwise it uses another thread, so that queries do not wait for the broker.
        """
        if self._app.send_hooks or await sync_to_async(in_transactions)():
            return await sync_to_async(function)()
        return await asyncio.to_thread(function)

    def enter_event_loop(self) -> None:
        connections.enter_event_loop()


def in_transactions() -> list[Any]:
    """This thread's connections that have a transaction open."""
    return [each for each in connections.usable_here() if _is_open(each)]


def _to_join() -> list[Any]:
    """The connections whose transactions a send from here should join."""
    return [] if _IMMEDIATE.get() else in_transactions()


def _is_open(connection: Any) -> bool:
    if internals.is_in_atomic(connection):
        return bool(internals.own_blocks(connection))
    return connection.connection is not None and not internals.is_autocommit_on(connection)


def tells_of_its_commit(connection: Any) -> bool:
    """Whether Django will call commit hooks on this connection. It does not for a manually managed transaction."""
    return internals.is_in_atomic(connection) and bool(connection.settings_dict["AUTOCOMMIT"])
