"""A user's SQLAlchemy `Connection` or `Session`. The async ones get here through their `run_sync`."""

from collections.abc import Callable

import sqlalchemy
from sqlalchemy.engine import Connection, Dialect
from sqlalchemy.orm import Session

from actors.connections import postgres, sqlite
from actors.connections.refusals import FAILED, other_vendor
from actors.connections.transaction import Transaction
from actors.errors import UsageError
from actors.store.sql import PlainScript, Rows, Values

_DRIVERS: dict[str, type[Transaction]] = {
    "psycopg": postgres.Psycopg,
    "psycopg2": postgres.Psycopg2,
    "asyncpg": postgres.Asyncpg,
    "pysqlite": sqlite.Sqlite3,
    "aiosqlite": sqlite.Aiosqlite,
}
# A session that routes reads to a replica picks the database by the statement. We pass it this one, which is never run,
# to get the primary.
_A_WRITE = sqlalchemy.update(sqlalchemy.table("perennial_runs"))
_HOW_TO_CHOOSE = (
    ' To pick one of a session\'s connections, give session.connection(bind_arguments={"bind": engine}) in its place.'
)


class SqlAlchemy(Transaction):
    def __init__(self, db: Session | Connection) -> None:
        self._session = db if isinstance(db, Session) else None
        self.connection = _for_writing(db) if isinstance(db, Session) else db
        self.how_to_choose = _HOW_TO_CHOOSE if self._session else ""
        super().__init__(self.connection.connection.driver_connection)
        self._bare = _kind_of_driver(self.connection.dialect)(self.driver)
        self.is_postgres = self._bare.is_postgres
        if isinstance(self._bare, postgres.Psycopg) and postgres.is_in_a_pipeline(self.driver):
            raise UsageError("SQLAlchemy cannot read rows inside psycopg's pipeline(). Make this call outside it.")

    def checking_if_open(self) -> PlainScript[bool]:
        """Asks the driver whether a transaction is open, since SQLAlchemy may not know of the driver's autocommit."""
        if not self.connection.in_transaction():
            self.connection.begin()  # as our first statement would, so that any `begin` listener runs now
        return self._bare.checking_if_open()

    def execute(self, statement: str, values: Values) -> Rows:
        # An engine that streams results would put even an insert in a server-side cursor.
        options = {"stream_results": False, "yield_per": None}
        result = self.connection.execute(sqlalchemy.text(statement), values, execution_options=options)
        if not result.returns_rows:
            return []
        return [postgres.with_text_decoded(row) if self.is_postgres else tuple(row) for row in result]

    def _listen_for_commit(self, function: Callable[[], None]) -> None:
        """Listens for SQLAlchemy's commit event.

        A `Connection` fires it just before the commit, which is why `Client` repeats a wake-up a little later.
        """
        target, event = (self._session, "after_commit") if self._session else (self.connection, "commit")
        key = f"perennial {event}"
        if not hasattr(target, key):
            waiting: list[Callable[[], None]] = []
            setattr(target, key, waiting)

            def call_all(_: object) -> None:
                if not (self._session and self._session.in_nested_transaction()):
                    while waiting:
                        waiting.pop()()

            sqlalchemy.event.listen(target, event, call_all)
        if function not in (functions := getattr(target, key)):
            functions.append(function)


def _for_writing(session: Session) -> Connection:
    """The connection on which this session would write."""
    if not session.is_active:
        raise UsageError(FAILED)
    try:
        bind = session.get_bind(mapper=None, clause=_A_WRITE)
    except Exception as error:  # `get_bind` may be overridden, as for sharding, and need a model
        raise UsageError(
            f"Nothing was written, since this session picks its database by the model.{_HOW_TO_CHOOSE}"
        ) from error
    return session.connection(bind_arguments={"bind": bind})


def _kind_of_driver(dialect: Dialect) -> type[Transaction]:
    if dialect.name not in ("postgresql", "sqlite"):
        raise other_vendor(dialect.name)
    if dialect.driver not in _DRIVERS:
        raise UsageError(
            f"We cannot tell whether {dialect.driver} has a transaction open, so we write nothing on its connections."
            f" Use an engine with one of these drivers: {', '.join(_DRIVERS)}."
        )
    return _DRIVERS[dialect.driver]
