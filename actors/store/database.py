"""One connection to SQLite or PostgreSQL, made again when it fails. `sql.py` says how statements are written."""

import contextlib
import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from actors.errors import StoreUnavailable, UsageError
from actors.store import sql
from actors.store.sql import Rows, Script

T = TypeVar("T")
IN_MEMORY = ":memory:"


def is_postgres(location: str) -> bool:
    return location.startswith("postgresql://")


def check(location: str) -> None:
    """Refuses a location that can never work, without connecting."""
    if is_postgres(location):
        import importlib.util

        if not importlib.util.find_spec("psycopg"):
            raise UsageError("A PostgreSQL store needs psycopg. Install this package with its extra: [postgres].")
        authority, _, rest = location.removeprefix("postgresql://").partition("/")
        if (
            "@" in rest.partition("?")[0]
            or authority.count("@") > 1
            or re.search(r"\s|%(?![0-9a-fA-F]{2})|%00", location)
        ):
            raise UsageError(
                "The store's URL is unclear. In a password, write / as %2F, @ as %40, % as %25, a space as %20."
            )
        return
    from actors.store.sqlite import check_version

    check_version()
    if Path(location).is_dir() or not os.access(Path(location).parent, os.W_OK):
        raise UsageError(f"The store {location} cannot be written. Name a file in a folder that exists and is yours.")


def label(location: str) -> str:
    """The location without its login."""
    if not is_postgres(location):
        return location
    authority, slash, rest = location.removeprefix("postgresql://").partition("/")
    return f"postgresql://{authority.rpartition('@')[2]}{slash}{rest}".partition("?")[0]


class Connection(Protocol):
    def execute(self, statement: str, parameters: Sequence[object] = ()) -> Rows: ...
    def close(self) -> None: ...


class Database:
    def __init__(self, location: str, on_connect: Callable[[], None], clock: Callable[[], float] = time.time) -> None:
        self.location, self._on_connect, self._clock = location, on_connect, clock
        self.is_postgres = is_postgres(location)
        self._connection: Connection | None = None
        self._lock, self._in_transaction = threading.RLock(), False
        if not self.is_postgres and location != IN_MEMORY:
            with _FORKING:
                _FILES.add(self)

    def execute(self, statement: str, *parameters: object) -> Rows:
        with self._lock:
            try:
                connection = self._connected()
                return connection.execute(
                    sql.translate(statement, postgres=self.is_postgres, clock=self._clock), parameters
                )
            except BaseException as error:
                self.close()  # also at a handler's timeout, which may leave a request half made
                # A store in memory is a test's. Waiting would not mend it, so the test is told at once.
                is_a_tests = isinstance(error, UsageError) and self.location == IN_MEMORY
                if isinstance(error, StoreUnavailable) or not isinstance(error, Exception) or is_a_tests:
                    raise
                cause = str(error).strip().partition("\n")[0]
                raise StoreUnavailable(f"the store at {label(self.location)} is unavailable: {cause}") from None

    def play(self, script: Script[T]) -> T:
        return sql.play(script, lambda statement, values: self.execute(statement, *values))

    def table_of(self, columns: Mapping[str, str]) -> str:
        return sql.table_of(columns, postgres=self.is_postgres)

    @contextlib.contextmanager
    def transaction(self, *, lock: int | None = None, keep: bool = True) -> Iterator[None]:
        """Within another, it is only a part of that one."""
        with self._lock:
            if is_outermost := not self._in_transaction:
                self.execute("begin" if self.is_postgres else "begin immediate")
            try:
                self._in_transaction = True
                if lock is not None:
                    self.lock(lock)
                yield
            except BaseException:
                if is_outermost and self._connection:
                    self._roll_back()
                raise
            finally:
                self._in_transaction = not is_outermost
            if is_outermost:
                self.execute("commit" if keep else "rollback")

    def _roll_back(self) -> None:
        with contextlib.suppress(StoreUnavailable):  # the connection is closed then, which does as much
            self.execute("rollback")

    def lock(self, number: int) -> None:
        """Waits for all other transactions that have locked this number. SQLite has only one writer anyway."""
        if self.is_postgres:
            self.execute("select pg_advisory_xact_lock(?)", number)

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def has_table(self, name: str) -> bool:
        statement, values = sql.table_named(name, postgres=self.is_postgres)
        return bool(self.execute(statement, *values))

    def _connected(self) -> Connection:
        if self._connection is None:
            # Imported only now, since each takes long and an app needs one at most.
            if self.is_postgres:
                from actors.store.postgres import PostgresConnection

                self._connection = PostgresConnection(self.location)
            else:
                from actors.store.sqlite import SqliteConnection

                self._connection = SqliteConnection(self.location)
            self._on_connect()
        return self._connection

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
            self._connection = None


_FILES = weakref.WeakSet[Database]()  # this process's SQLite stores
_FORKING = threading.Lock()
_UNTIL_FORKED = contextlib.ExitStack()


def _close_files() -> None:
    """Closes every SQLite store until the fork is over. Each is opened again at its next statement.

    A child inherits SQLite's notes on which files are locked, but not the locks. It would then write to a log that
    another process is free to delete, even through a new connection.
    """
    _FORKING.acquire()
    _UNTIL_FORKED.callback(_FORKING.release)
    for db in _FILES:
        _UNTIL_FORKED.enter_context(db._lock)
        db.close()


os.register_at_fork(before=_close_files, after_in_parent=_UNTIL_FORKED.close, after_in_child=_UNTIL_FORKED.close)


def marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
