"""A user's connection through `sqlite3` or aiosqlite."""

import sys

from actors.connections.transaction import Transaction, fetch
from actors.store.sql import PlainScript, Rows, Values


class Sqlite3(Transaction):
    is_postgres = False

    def execute(self, statement: str, values: Values) -> Rows:
        cursor = self.driver.cursor()
        cursor.row_factory = None
        return fetch(cursor, statement, values)

    def checking_if_open(self) -> PlainScript[bool]:
        """Whether a transaction is open, or the driver will begin one at our first write.

        The driver does so unless `isolation_level` is None, or `autocommit` has been set to True or False.
        """
        yield from ()
        if self.driver.in_transaction:
            return True
        has_autocommit_setting = isinstance(getattr(self.driver, "autocommit", None), bool)  # from Python 3.12
        return self.driver.isolation_level is not None and not has_autocommit_setting


class Aiosqlite(Transaction):
    is_postgres = False

    async def execute_async(self, statement: str, values: Values) -> Rows:
        async with self.driver.cursor() as cursor:
            cursor.row_factory = None
            await cursor.execute(statement, values)
            return list(await cursor.fetchall())

    def checking_if_open(self) -> PlainScript[bool]:
        if self.driver.in_transaction:
            return True
        if self.driver.isolation_level is None:
            return False
        if sys.version_info < (3, 12):
            return True
        # aiosqlite does not expose sqlite3's `autocommit` setting. So test whether a write begins a transaction.
        _ = yield "create temporary table if not exists perennial_empty (unused)", {}
        _ = yield "delete from temp.perennial_empty", {}
        return bool(self.driver.in_transaction)
