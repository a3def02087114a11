"""Finds out whether the user's transaction has committed, by writing a marker row in it and checking on that row."""

import contextlib
import sqlite3
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

from actors.connections import postgres, sqlite
from actors.connections.django import Django
from actors.connections.transaction import Transaction
from actors.errors import UsageError
from actors.store.sql import PlainScript, Rows

if TYPE_CHECKING:
    from actors.connections.sqlalchemy import SqlAlchemy

# Returns True once the write is committed, False once it never will be, and None until then.
CommitCheck = Callable[[], bool | None]
_TABLE = "perennial_sandbox"


class Commits:
    """Watches for the commits of users' transactions.

    The marker rows go in a temporary table, unless they have to be read through another connection to a SQLite file.
    """

    def __init__(self) -> None:
        self._observers: dict[str, Any] = {}  # our own connections to PostgreSQL, by their parameters
        self._dialects: set[Any] = set()  # the SQLAlchemy dialects whose errors we listen to
        self._refused: list[object] = []  # SQLAlchemy transactions whose commit has failed

    def close(self) -> None:
        while self._dialects:
            sys.modules["sqlalchemy"].event.remove(self._dialects.pop(), "handle_error", self._note_error)
        for connection in self._observers.values():
            connection.close()

    def watch(self, transaction: Transaction, marker: str) -> PlainScript[CommitCheck]:
        """Writes a marker row in the transaction, and returns a function that tells whether it has been committed."""
        if _is_sqlalchemy(transaction):
            yield from _write_marker(marker)
            return self._at_its_commit(transaction, marker)
        if isinstance(transaction, Django) and (check_commit := _in_a_test_case(transaction, marker)):
            yield from _write_marker(marker)
            return check_commit
        if transaction.is_postgres:
            return (yield from self._watch_postgres(transaction, marker))
        return (yield from _watch_sqlite(transaction, marker))

    def _at_its_commit(self, transaction: "SqlAlchemy", marker: str) -> CommitCheck:
        """Returns a check that looks for the marker row when SQLAlchemy reports a commit.

        That also works for a session inside a test's outer transaction, which never really commits.
        """
        connection: Any = transaction.connection
        driver = connection.connection.dbapi_connection  # has a sync interface even for an async driver
        found: list[bool] = []
        outermost = connection.get_transaction()
        if connection.dialect not in self._dialects:
            self._dialects.add(connection.dialect)
            sys.modules["sqlalchemy"].event.listen(connection.dialect, "handle_error", self._note_error)

        def look_for_marker() -> None:
            if connection.closed:  # the session was rolled back, and this is a later commit
                found.append(False)
                return
            try:
                found.append(_has_marker(driver, marker, is_postgres=transaction.is_postgres))
            except connection.dialect.loaded_dbapi.Error:  # a failed statement has aborted the transaction
                found.append(False)
            if not connection.in_transaction():
                driver.rollback()  # our own query has begun a transaction

        transaction.after_commit(look_for_marker)
        return lambda: found[0] and outermost not in self._refused if found else None

    def _note_error(self, context: Any) -> None:
        """Notes a commit that has failed, as on a deferred constraint. The commit event fires too early to tell."""
        if context.connection and context.statement is None:
            self._refused.append(context.connection.get_transaction())

    def _watch_postgres(self, transaction: Transaction, marker: str) -> PlainScript[CommitCheck]:
        """Writes the marker row, and returns a check that asks PostgreSQL whether it has been committed.

        The check calls `txid_status` on a second connection, with the id of the transaction or savepoint that wrote the
        row.
        """
        yield from _write_marker(marker)
        ((outer, own),) = yield (
            f"select txid_current(), xmin::text::bigint from {_TABLE} where id = :id",
            {"id": marker},
        )
        number = outer + (own - outer) % 2**32  # `xmin` has only the lower 32 bits of the transaction's id
        login = _login_of(transaction)

        def check_commit() -> bool | None:
            if login not in self._observers:
                self._observers[login] = import_module("psycopg").connect(login, autocommit=True)
            ((status,),) = self._observers[login].execute("select txid_status(%s::bigint)", [number])
            return None if status == "in progress" else bool(status == "committed")

        return check_commit


def _is_sqlalchemy(transaction: Transaction) -> "TypeGuard[SqlAlchemy]":
    """Whether the transaction is SQLAlchemy's. It avoids importing our adapter, which would import SQLAlchemy."""
    module = sys.modules.get("actors.connections.sqlalchemy")
    return module is not None and isinstance(transaction, module.SqlAlchemy)


def _login_of(transaction: Transaction) -> str:
    """A connection string with which a second connection reaches the same database."""
    driver = transaction.driver
    if isinstance(transaction, postgres.Asyncpg):
        parameters = _asyncpg_login(driver)
    else:
        info = driver.info
        given = info.dsn_parameters if hasattr(info, "dsn_parameters") else info.get_parameters()  # psycopg2 or 3
        # psycopg2 may have a newer libpq than psycopg, with options that this one would refuse.
        known = {option.keyword.decode() for option in import_module("psycopg.pq").Conninfo.get_defaults()}
        parameters = {name: value for name, value in given.items() if value and name in known}
        parameters["password"] = info.password
    return str(import_module("psycopg.conninfo").make_conninfo(**parameters | {"client_encoding": "utf8"}))


def _asyncpg_login(driver: Any) -> dict[str, Any]:
    """Reads the login from asyncpg's private attributes, since it has no public ones for that."""
    try:
        address = driver._addr
        given = driver._params
        login = {"user": given.user, "password": given.password, "dbname": given.database}
    except AttributeError:
        raise UsageError(
            "A sandbox cannot see the commits of this version of asyncpg. Use it through SQLAlchemy in this test."
        ) from None
    host, port = address.rsplit("/.s.PGSQL.", 1) if isinstance(address, str) else address
    return login | {"host": host, "port": port}


def markers_seen_by(transaction: Transaction) -> PlainScript[set[str]]:
    """The markers that this transaction can see, including those that it has not committed yet."""
    if not (yield _finds_table(transaction.is_postgres), {}):
        return set()
    return {marker for (marker,) in (yield f"select id from {_TABLE}", {})}


def _write_marker(marker: str, kind: str = "temporary") -> PlainScript[None]:
    _ = yield f"create {kind} table if not exists {_TABLE} (id text primary key)", {}
    _ = yield f"insert into {_TABLE} (id) values (:id)", {"id": marker}


def _finds_table(is_postgres: bool) -> str:
    """A query for whether the markers' table exists. It does not if the transaction that made it was rolled back."""
    if is_postgres:
        return f"select 1 where to_regclass('pg_temp.{_TABLE}') is not null"
    return f"select 1 from pragma_table_info('{_TABLE}')"


def _has_marker(driver: Any, marker: str, *, is_postgres: bool) -> bool:
    def fetch(statement: str) -> Rows:
        with contextlib.closing(driver.cursor()) as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    return bool(fetch(_finds_table(is_postgres)) and fetch(f"select 1 from {_TABLE} where id = '{marker}'"))


def _in_a_test_case(transaction: Django, marker: str) -> CommitCheck | None:
    """Returns the commit check for a write inside Django's `TestCase`, or None if we are not in one.

    A `TestCase` never commits, so the end of the outermost `atomic()` within the test counts as the commit.
    """
    from actors.django.internals import is_in_a_test_case, own_blocks

    connection = sys.modules["django.db"].connections[transaction.connection.alias]
    if not is_in_a_test_case(connection):
        return None
    own = own_blocks(connection)

    def check_commit() -> bool | None:
        if (is_in_a_test_case(connection) and connection.get_rollback()) or (own and own[0] in own_blocks(connection)):
            return None
        is_open = connection.connection is transaction.driver
        return is_open and _has_marker(transaction.driver, marker, is_postgres=transaction.is_postgres)

    return check_commit


def _watch_sqlite(transaction: Transaction, marker: str) -> PlainScript[CommitCheck]:
    driver = transaction.driver
    (path,) = (path for _, name, path in (yield "pragma database_list", {}) if name == "main")
    if not path and getattr(driver, "autocommit", None) is False:
        raise UsageError("A sandbox cannot see the commits of a database in memory with autocommit=False. Use a file.")
    if not path and isinstance(transaction, sqlite.Aiosqlite):
        raise UsageError("A sandbox cannot see the commits of a database in memory through aiosqlite. Use a file.")
    yield from _write_marker(marker, "" if path else "temporary")
    return partial(_in_a_file, driver, Path(path), marker) if path else partial(_in_memory, driver, marker)


def _is_in_transaction(driver: sqlite3.Connection) -> bool:
    try:
        return driver.in_transaction
    except (sqlite3.ProgrammingError, ValueError):  # the connection is closed; aiosqlite raises the ValueError
        return False


def _in_a_file(driver: sqlite3.Connection, path: Path, marker: str) -> bool | None:
    may_yet_commit = _is_in_transaction(driver)
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=0)) as fresh:
            return _has_marker(fresh, marker, is_postgres=False) or (None if may_yet_commit else False)
    except sqlite3.OperationalError:  # a writer has locked the file
        return None


def _in_memory(driver: sqlite3.Connection, marker: str) -> bool | None:
    try:
        return None if driver.in_transaction else _has_marker(driver, marker, is_postgres=False)
    except sqlite3.ProgrammingError:  # only the thread that made the connection may use it
        return None
