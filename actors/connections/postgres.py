"""A user's connection through psycopg, psycopg2 or asyncpg."""

import functools
import re
import sys
from typing import Any, TypeVar

from actors.connections.transaction import ScriptFor, Transaction, fetch
from actors.store.sql import PARAMETER, PlainScript, Rows, Values, gives_rows, in_pyformat

T = TypeVar("T")
_IDLE = 0  # libpq's status for a connection that is not in a transaction


def is_in_a_pipeline(driver: Any) -> bool:
    return bool(driver.pgconn.pipeline_status)


def _is_in_a_transaction(driver: Any) -> bool:
    return not driver.closed and driver.info.transaction_status != _IDLE


class Psycopg(Transaction):
    """Adapts a psycopg 3 connection. It ignores the user's cursor and row factories, and prepares no statements."""

    is_postgres = True
    is_still_open = _is_in_a_transaction

    def execute(self, statement: str, values: Values) -> Rows:
        return fetch(self._cursor(sys.modules["psycopg"].Cursor), in_pyformat(statement), values, prepare=False)

    async def execute_async(self, statement: str, values: Values) -> Rows:
        async with self._cursor(sys.modules["psycopg"].AsyncCursor) as cursor:
            await cursor.execute(in_pyformat(statement), values, prepare=False)
            return list(await cursor.fetchall()) if gives_rows(statement) else []

    def _cursor(self, kind: Any) -> Any:
        return kind(self.driver, row_factory=_plain_row)

    def checking_if_open(self) -> PlainScript[bool]:
        yield from ()
        return not self.driver.autocommit or self.driver.info.transaction_status != _IDLE

    def play(self, script_for: ScriptFor[T]) -> T:
        """Runs the script, also in psycopg's pipeline mode.

        In that mode, results are certain to have arrived only at the end of a `pipeline()` block.
        """
        if not is_in_a_pipeline(self.driver):
            return super().play(script_for)
        with self.driver.pipeline():  # flushes the user's statements, so that the transaction's state is known
            pass
        with self.driver.pipeline():  # so that our errors are raised here, and not at a later statement of the user's
            return super().play(script_for)

    async def play_async(self, script_for: ScriptFor[T]) -> T:
        if not is_in_a_pipeline(self.driver):
            return await super().play_async(script_for)
        async with self.driver.pipeline():
            pass
        async with self.driver.pipeline():
            return await super().play_async(script_for)


def _plain_row(cursor: object) -> Any:
    return with_text_decoded


def with_text_decoded(row: Any) -> tuple[Any, ...]:
    """Decodes a row's bytes as text, since psycopg returns text as bytes in the encoding SQL_ASCII.

    We read no binary column on a user's connection.
    """
    return tuple(value.decode() if isinstance(value, bytes) else value for value in row)


class Psycopg2(Transaction):
    is_postgres = True
    is_still_open = _is_in_a_transaction

    def execute(self, statement: str, values: Values) -> Rows:
        cursor = self.driver.cursor(cursor_factory=sys.modules["psycopg2.extensions"].cursor)
        return fetch(cursor, in_pyformat(statement), values)

    def checking_if_open(self) -> PlainScript[bool]:
        if not self.driver.autocommit:
            return True
        if self.driver.info.transaction_status == _IDLE:
            # Inside `with connection:`, the first statement begins a transaction in spite of autocommit.
            _ = yield "select 1", {}
        return bool(self.driver.info.transaction_status != _IDLE)


def _is_asyncpg_in_a_transaction(driver: Any) -> bool:
    return not driver.is_closed() and driver.is_in_transaction()


class Asyncpg(Transaction):
    is_postgres = True
    is_still_open = _is_asyncpg_in_a_transaction

    async def execute_async(self, statement: str, values: Values) -> Rows:
        text, names = _numbered(statement)
        return [tuple(record.values()) for record in await self.driver.fetch(text, *(values[name] for name in names))]

    def checking_if_open(self) -> PlainScript[bool]:
        if not self.driver.is_in_transaction():
            # SQLAlchemy begins its transaction only with the first statement, so run one. That also raises an error in
            # a failed transaction, which asyncpg reports as not open.
            _ = yield "select 1", {}
        return bool(self.driver.is_in_transaction())


@functools.lru_cache(1000)
def _numbered(statement: str) -> tuple[str, list[str]]:
    """Rewrites parameters such as `:job` as asyncpg's `$1`. Returns the text, and the names in that order."""
    # Our JSON is already text. As a `json` parameter, it would be encoded again by any codec that the user has set.
    statement = re.sub(r"cast\((:\w+) as json\)", r"cast(cast(\1 as text) as json)", statement)
    names = list(dict.fromkeys(PARAMETER.findall(statement)))
    return PARAMETER.sub(lambda found: f"${names.index(found[1]) + 1}", statement), names
