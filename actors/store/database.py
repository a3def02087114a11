"""One connection to SQLite or PostgreSQL, made again when it fails. Statements mark their parameters with `?`."""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from actors.errors import StoreUnavailable, UsageError

Rows = list[tuple[Any, ...]]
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
    elif Path(location).is_dir() or not os.access(Path(location).parent, os.W_OK):
        raise UsageError(f"The store {location} cannot be written. Name a file in a folder that exists and is yours.")


def label(location: str) -> str:
    """The location without its login."""
    if not is_postgres(location):
        return location
    authority, slash, rest = location.removeprefix("postgresql://").partition("/")
    return f"postgresql://{authority.rpartition('@')[2]}{slash}{rest}".partition("?")[0]


class Database:
    def __init__(self, location: str, on_connect: Callable[[], None]) -> None:
        self.location, self._on_connect = location, on_connect
        self._postgres = is_postgres(location)
        self._connection: Any = None
        self._lock = threading.RLock()

    def execute(self, statement: str, *parameters: object) -> Rows:
        with self._lock:
            try:
                if self._connection is None:
                    self._connection = self._connect()
                    self._on_connect()
                cursor = self._connection.execute(
                    statement.replace("?", "%s") if self._postgres else statement, parameters
                )
                return list(cursor.fetchall()) if cursor.description else []
            except Exception as error:
                self.close()
                if isinstance(error, StoreUnavailable):
                    raise
                cause = str(error).strip().partition("\n")[0]
                raise StoreUnavailable(f"the store at {label(self.location)} is unavailable: {cause}") from None

    @contextlib.contextmanager
    def transaction(self, *, exclusive: bool = False) -> Iterator[None]:
        with self._lock:
            self.execute("begin" if self._postgres else "begin immediate")
            try:
                if exclusive and self._postgres:
                    self.execute("select pg_advisory_xact_lock(?)", _TABLES_LOCK)
                yield
            except BaseException:
                self.close()
                raise
            self.execute("commit")

    def has_table(self, name: str) -> bool:
        if self._postgres:
            # Not to_regclass, which within a transaction may not see a table that another has just made.
            where = "tablename = ? and schemaname = any(current_schemas(false))"
            return bool(self.execute(f"select 1 from pg_tables where {where}", name))
        return bool(self.execute("select 1 from sqlite_master where name = ?", name))

    def _connect(self) -> Any:
        if self._postgres:
            import psycopg

            # Without these, a silent server would hold a statement for a quarter of an hour.
            connection = psycopg.connect(
                self.location, autocommit=True, connect_timeout=5, tcp_user_timeout=10_000, keepalives_idle=5
            )
            connection.execute("set statement_timeout = '10s'; set idle_in_transaction_session_timeout = '10s'")
            return connection
        import sqlite3

        if self.location != ":memory:":
            with contextlib.suppress(FileExistsError):
                Path(self.location).touch(0o600, exist_ok=False)
        file = sqlite3.connect(self.location, timeout=10, isolation_level=None, check_same_thread=False)
        file.execute("pragma journal_mode = wal")
        return file

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
            self._connection = None


def marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
