"""One connection to SQLite or PostgreSQL, made again when it fails. Statements mark their parameters with `?`."""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from actors.errors import StoreUnavailable, UsageError

Rows = list[tuple[Any, ...]]
IN_MEMORY = ":memory:"
_TABLES_LOCK = 0x70657265  # any number that all our hosts agree on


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
    def __init__(self, location: str, on_connect: Callable[[], None]) -> None:
        self.location, self._on_connect = location, on_connect
        self._postgres = is_postgres(location)
        self._connection: Connection | None = None
        self._lock = threading.RLock()

    def execute(self, statement: str, *parameters: object) -> Rows:
        with self._lock:
            try:
                return self._connected().execute(statement, parameters)
            except Exception as error:
                self.close()
                # A store in memory is a test's. Waiting would not mend it, so the test is told at once.
                if isinstance(error, StoreUnavailable) or (
                    isinstance(error, UsageError) and self.location == IN_MEMORY
                ):
                    raise
                cause = str(error).strip().partition("\n")[0]
                raise StoreUnavailable(f"the store at {label(self.location)} is unavailable: {cause}") from None

    @contextlib.contextmanager
    def transaction(self, *, exclusive: bool = False, keep: bool = True) -> Iterator[None]:
        with self._lock:
            self.execute("begin" if self._postgres else "begin immediate")
            try:
                if exclusive and self._postgres:
                    self.execute("select pg_advisory_xact_lock(?)", _TABLES_LOCK)
                yield
            except BaseException:
                self.close()
                raise
            self.execute("commit" if keep else "rollback")

    def has_table(self, name: str) -> bool:
        if self._postgres:
            # Not to_regclass, which within a transaction may not see a table that another has just made.
            where = "tablename = ? and schemaname = any(current_schemas(false))"
            return bool(self.execute(f"select 1 from pg_tables where {where}", name))
        return bool(self.execute("select 1 from sqlite_master where name = ?", name))

    def _connected(self) -> Connection:
        if self._connection is None:
            # Imported only now, since each takes long and an app needs one at most.
            if self._postgres:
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


def marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
