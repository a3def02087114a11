"""A user's Django connection."""

from collections.abc import Callable
from typing import Any

from actors.connections import postgres, sqlite
from actors.connections.refusals import FAILED, other_vendor
from actors.connections.transaction import Transaction, fetch
from actors.errors import UsageError
from actors.store.sql import PlainScript, Rows, Values, in_pyformat


class Django(Transaction):
    def __init__(self, connection: Any) -> None:
        if connection.vendor not in ("postgresql", "sqlite"):
            raise other_vendor(connection.vendor)
        if connection.in_atomic_block and connection.get_rollback():
            raise UsageError(FAILED)
        connection.ensure_connection()
        super().__init__(connection.connection)
        self.connection = connection
        self.is_postgres = connection.vendor == "postgresql"

    def checking_if_open(self) -> PlainScript[bool]:
        if self.connection.in_atomic_block:
            return True
        bare = postgres.Psycopg(self.driver) if self.is_postgres else sqlite.Sqlite3(self.driver)
        return (yield from bare.checking_if_open())

    def execute(self, statement: str, values: Values) -> Rows:
        return fetch(self.connection.cursor(), in_pyformat(statement), values)

    def _listen_for_commit(self, function: Callable[[], None]) -> None:
        if self.connection.in_atomic_block:
            self.connection.on_commit(function)
