"""Access to a SQLite store from inside `atomic()`, while Django's transaction holds the file's only write lock.

A connection of our own would deadlock: it would wait for the lock, while the transaction waits for us. So calls that
should take effect at once, such as `cancel`, use Django's connection. If Django then rolls back, their writes are
repeated on our own connection.
"""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from actors.connections.transaction import Transaction
from actors.definitions import StoreAccess
from actors.django.commits import on_commit, unless_committed
from actors.store import migrations
from actors.store.database import Connection, Database
from actors.store.sql import PlainScript, Rows, Script, Values
from actors.store.sqlite import SqliteConnection
from actors.store.store import Store

T = TypeVar("T")


class LockedFile:
    """A `StoreAccess` that runs `use` on Django's connection, and passes all else to the real store."""

    def __init__(self, store: StoreAccess, connection: Any, location: str, app: str) -> None:
        self._store = store
        self._connection = connection
        self._db = _BorrowedStore(location, app, connection.connection)

    def use(self, function: Callable[[Database], T]) -> T:
        driver = self._connection.connection
        changes_before = driver.total_changes
        try:
            result = function(self._db)
        finally:
            self._db.close()
        if driver.total_changes != changes_before:
            unless_committed(self._connection, partial(self._store.use, function))
        return result

    def wake(self, jobs: Iterable[str]) -> None:
        wake = partial(self._store.wake, list(jobs))
        on_commit(self._connection, wake)
        unless_committed(self._connection, wake)

    def prepare(self) -> None:
        self._store.prepare()

    def within(self, transaction: Transaction, script: Script[T], wake: Iterable[str] = ()) -> PlainScript[T]:
        return self._store.within(transaction, script, wake)


class _BorrowedStore(Store):
    def __init__(self, location: str, app: str, driver: sqlite3.Connection) -> None:
        super().__init__(location, app)
        self._driver = driver

    def _connect(self) -> Connection:
        return _BorrowedConnection(self._driver)

    def on_connect(self) -> None:
        self.play(migrations.steps_left(self.dialect, self.location))


class _BorrowedConnection(SqliteConnection):
    """Wraps Django's SQLite connection, and turns our transactions into savepoints inside Django's open one."""

    def __init__(self, driver: sqlite3.Connection) -> None:
        self._connection = driver
        self._has_savepoint = False

    def execute(self, statements: Sequence[tuple[str, Values]], *, patient: bool, deadline: float) -> list[Rows]:
        return [self._execute(text, values) for text, values in statements]

    def _execute(self, text: str, values: Values) -> Rows:
        if text == "begin":
            self._connection.execute("savepoint perennial")
            self._has_savepoint = True
        elif text == "commit":
            self._release()
        elif text == "rollback":
            self.roll_back()
        else:
            return self._connection.execute(text, values).fetchall()
        return []

    def _release(self) -> None:
        self._has_savepoint = False
        self._connection.execute("release perennial")

    def roll_back(self) -> None:
        if self._has_savepoint:
            self._connection.execute("rollback to perennial")
            self._release()

    def close(self) -> None:
        """Rolls back our savepoint, if there is one. The connection is Django's, and stays open."""
        self.roll_back()
