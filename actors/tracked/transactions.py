"""Runs our statements on the user's own connection, in the user's transaction. It imports none of their libraries."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from actors.errors import UsageError
from actors.store.sql import PlainScript, Rows, Values, in_pyformat, play

T = TypeVar("T")
_IDLE = 0  # libpq's word for a connection that is in no transaction
_KINDS = "a psycopg or sqlite3 connection, a SQLAlchemy Connection or Session, or a Django connection"


class Transaction:
    """One kind of connection."""

    is_postgres: bool
    is_open = True  # false if each statement would be committed by itself
    driver: Any  # the driver's own connection

    def execute(self, statement: str, values: Values) -> Rows:
        raise NotImplementedError

    def atomic(self) -> contextlib.AbstractContextManager[object]:
        """Makes a transaction, for a connection that has none open."""
        return contextlib.nullcontext()

    def after_commit(self, function: Callable[[], None]) -> None:
        """Calls the function after the commit, if the library tells of that."""

    def play(self, script: PlainScript[T]) -> T:
        with contextlib.nullcontext() if self.is_open else self.atomic():
            return play(script, self.execute)


@contextlib.contextmanager
def _by_statements(execute: Callable[[str], object], begin: str) -> Iterator[None]:
    """A transaction that is begun and ended in plain SQL."""
    execute(begin)
    try:
        yield
    except BaseException:
        execute("rollback")
        raise
    execute("commit")


def _gives_rows(statement: str) -> bool:
    """A cursor's `description` cannot tell, since in psycopg's pipeline mode it is None until the rows are fetched."""
    return statement.startswith(("select ", "pragma ")) or " returning " in statement


def _commits_each_statement(driver: Any) -> bool:
    """Asks the driver's own connection, since a library above it may not know how that was set up."""
    if hasattr(driver, "in_transaction"):  # sqlite3, or aiosqlite
        is_automatic = driver.isolation_level is None or getattr(driver, "autocommit", None) is True
        return is_automatic and not driver.in_transaction
    return bool(driver.autocommit and driver.info.transaction_status == _IDLE)


def _in_a_pipeline(driver: Any) -> bool:
    """If so, the state of its transaction is known only after a `pipeline()` block, which waits for all answers."""
    return bool(driver.pgconn.pipeline_status)


def _fetch(cursor: Any, statement: str, values: Values) -> Rows:
    with contextlib.closing(cursor):
        cursor.execute(statement, values)
        return list(cursor.fetchall()) if _gives_rows(statement) else []


class _Sqlite(Transaction):
    is_postgres = False

    def __init__(self, connection: Any) -> None:
        self.driver = connection
        self.is_open = not _commits_each_statement(connection)

    def execute(self, statement: str, values: Values) -> Rows:
        cursor = self.driver.cursor()
        cursor.row_factory = None
        return _fetch(cursor, statement, values)

    def atomic(self) -> contextlib.AbstractContextManager[object]:
        return _by_statements(self.driver.execute, "begin immediate")


class _Psycopg(Transaction):
    is_postgres = True

    def __init__(self, connection: Any) -> None:
        self.driver = connection
        self.is_open = not _commits_each_statement(connection)

    def execute(self, statement: str, values: Values) -> Rows:
        psycopg = sys.modules["psycopg"]
        return _fetch(psycopg.Cursor(self.driver, row_factory=psycopg.rows.tuple_row), in_pyformat(statement), values)

    def atomic(self) -> contextlib.AbstractContextManager[object]:
        transaction: contextlib.AbstractContextManager[object] = self.driver.transaction()
        return transaction


class _AsyncPsycopg(_Psycopg):
    async def play_async(self, script: PlainScript[T]) -> T:
        psycopg = sys.modules["psycopg"]
        rows: Any = None
        async with (
            contextlib.nullcontext() if self.is_open else self.driver.transaction(),
            psycopg.AsyncCursor(self.driver, row_factory=psycopg.rows.tuple_row) as cursor,
        ):
            while True:
                try:
                    statement, values = script.send(rows)
                except StopIteration as end:
                    result: T = end.value
                    return result
                await cursor.execute(in_pyformat(statement), values)
                rows = await cursor.fetchall() if _gives_rows(statement) else []


class _SqlAlchemy(Transaction):
    def __init__(self, db: Any) -> None:
        self._session = db if _is_a(db, "sqlalchemy.orm", "Session") else None
        self._connection = db.connection() if self._session else db
        self.is_postgres, self.driver = (
            _is_postgres(self._connection.dialect.name),
            self._connection.connection.dbapi_connection,
        )
        if self._connection.dialect.driver == "psycopg" and _in_a_pipeline(
            self._connection.connection.driver_connection
        ):
            raise UsageError("SQLAlchemy cannot read rows inside psycopg's pipeline(). Make this call outside it.")
        if not self._connection.in_transaction():
            self._connection.begin()  # as our first statement would, so that any listener for that event runs now
        if self._connection.dialect.driver == "asyncpg":  # it has no setting of its own, and SQLAlchemy's stands in
            self.is_open = not self.driver.autocommit
        else:
            self.is_open = not _commits_each_statement(self._connection.connection.driver_connection)

    def execute(self, statement: str, values: Values) -> Rows:
        result = self._connection.execute(sys.modules["sqlalchemy"].text(statement), values)
        return [tuple(row) for row in result] if _gives_rows(statement) else []

    def atomic(self) -> contextlib.AbstractContextManager[object]:
        return _by_statements(self._connection.exec_driver_sql, "begin")

    def after_commit(self, function: Callable[[], None]) -> None:
        """A connection tells only of a commit that is about to be made, so a wake-up is repeated a little later."""
        target, event = (self._session, "after_commit") if self._session else (self._connection, "commit")
        key = f"perennial {event}"
        if not hasattr(target, key):
            setattr(target, key, waiting := list[Callable[[], None]]())

            def call_all(_: object) -> None:
                if not (self._session and self._session.in_nested_transaction()):
                    while waiting:
                        waiting.pop()()

            sys.modules["sqlalchemy"].event.listen(target, event, call_all)
        if function not in (functions := getattr(target, key)):
            functions.append(function)


class _Django(Transaction):
    def __init__(self, connection: Any) -> None:
        connection.ensure_connection()
        self._connection, self.driver, self.is_postgres = (
            connection,
            connection.connection,
            _is_postgres(connection.vendor),
        )
        self.is_open = connection.in_atomic_block or not connection.get_autocommit()

    def execute(self, statement: str, values: Values) -> Rows:
        return _fetch(self._connection.cursor(), in_pyformat(statement), values)

    def atomic(self) -> contextlib.AbstractContextManager[object]:
        from importlib import import_module

        atomic: contextlib.AbstractContextManager[object] = import_module("django.db.transaction").atomic(
            self._connection.alias
        )
        return atomic

    def after_commit(self, function: Callable[[], None]) -> None:
        if self._connection.in_atomic_block:
            self._connection.on_commit(function)


def _is_a(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _is_postgres(vendor: str) -> bool:
    if vendor not in ("postgresql", "sqlite"):
        raise UsageError(f"The connection is to {vendor}, and the store must be PostgreSQL or SQLite.")
    return vendor == "postgresql"


def _unwrapped(db: Any) -> Any:
    """Scoped sessions stand for the session of the current thread or task."""
    scoped = _is_a(db, "sqlalchemy.orm", "scoped_session") or _is_a(
        db, "sqlalchemy.ext.asyncio", "async_scoped_session"
    )
    return db() if scoped else db


def _is_async(db: object) -> bool:
    return _is_a(db, "psycopg", "AsyncConnection") or any(
        _is_a(db, "sqlalchemy.ext.asyncio", name) for name in ("AsyncSession", "AsyncConnection")
    )


def _kind_of(db: Any) -> Callable[[Any], Transaction]:
    if _is_a(db, "sqlite3", "Connection"):
        return _Sqlite
    if _is_a(db, "psycopg", "Connection"):
        return _Psycopg
    if _is_a(db, "sqlalchemy.orm", "Session") or _is_a(db, "sqlalchemy.engine", "Connection"):
        return _SqlAlchemy
    if hasattr(db, "vendor") and hasattr(db, "in_atomic_block"):  # `django.db.connection` is a proxy
        return _Django
    raise UsageError(f"A {type(db).__name__} is not a connection that we can use. Give {_KINDS}.")


def check(db: object) -> None:
    if not _is_async(db := _unwrapped(db)):
        _kind_of(db)


def run(db: Any, script: Callable[[Transaction], PlainScript[T]], twin: str) -> T:
    """`twin` is the async method to name if the connection turns out to be async."""
    if _is_async(db := _unwrapped(db)):
        raise UsageError(f"A {type(db).__name__} is async, so nothing was written. Await {twin}() instead.")
    if _is_a(db, "psycopg", "Connection") and _in_a_pipeline(db):
        with db.pipeline():
            pass
    transaction = _kind_of(db)(db)
    return transaction.play(script(transaction))


async def run_async(db: Any, script: Callable[[Transaction], PlainScript[T]], twin: str) -> T:
    if _is_a(db := _unwrapped(db), "psycopg", "AsyncConnection"):
        if _in_a_pipeline(db):
            async with db.pipeline():
                pass
        transaction = _AsyncPsycopg(db)
        return await transaction.play_async(script(transaction))
    if not _is_async(db):
        raise UsageError(f"A {type(db).__name__} is not async, so nothing was written. Call {twin}() instead.")
    result: T = await db.run_sync(run, script, twin)
    return result
