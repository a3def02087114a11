"""A connection to PostgreSQL that keeps nothing in its session, so that it may go through a pooler such as PgBouncer.

A pooler lends each transaction whichever session is free. A setting or a prepared statement would stay behind in that
session, for other clients to meet. So each request is one text, with its own limits and its values quoted in it.
"""

import re
import select
import time
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult

TIME_LIMIT = 10.0  # for a statement, and for a pause within a transaction
_GRACE = 2.0  # how much longer we wait, so that a server that is alive reports the time limit itself
# These tables swing between empty and millions of rows faster than their statistics. Each statement has an index.
_OF_RUNS = re.compile("perennial_(runs|lanes|waits|outbox|inbox|paces)").search
_BY_INDEX = "".join(
    f"set local {each} = off; " for each in ("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit")
)
# Under a stricter default, a transaction that has waited for a lock would not see what the lock's last holder wrote.
_ISOLATION = "isolation level read committed"
_NO_RIGHT, _NO_SCHEMA = b"42501", b"3F000"


class PostgresConnection:
    def __init__(self, url: str) -> None:
        self._connection = psycopg.connect(url, autocommit=True, connect_timeout=5, client_encoding="utf8")
        self._quote = psycopg.ClientCursor(self._connection).mogrify
        self._reader = Transformer(self._connection)
        self._pgconn = self._connection.pgconn

    def execute(self, statement: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        limit = round(TIME_LIMIT * 1000)
        if statement == "rollback":
            text = statement
        elif statement == "begin":
            text = f"begin {_ISOLATION}; set local idle_in_transaction_session_timeout = {limit}"
        else:
            quoted = self._quote(statement.replace("?", "%s"), parameters)
            plans = _BY_INDEX if _OF_RUNS(statement) else ""
            text = f"set transaction {_ISOLATION}; set local statement_timeout = {limit}; {plans}{quoted}"
        result = self._request(text)
        if result.status == ExecStatus.FATAL_ERROR:
            cause = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
            raise psycopg.DatabaseError(cause.decode(errors="replace") + self._advice(statement, result))
        if not result.ntuples:
            return []
        self._reader.set_pgresult(result)
        return self._reader.load_rows(0, result.ntuples, tuple)

    def _request(self, text: str) -> PGresult:
        """Gives the last statement's result, or the first error.

        psycopg's own `execute` would wait without end for a frozen server, or for a pooler that has no session free.
        """
        pgconn, deadline = self._pgconn, time.monotonic() + TIME_LIMIT + _GRACE
        pgconn.send_query(text.encode())
        while pgconn.flush():
            self._wait(select.POLLIN | select.POLLOUT, deadline)
        results: list[PGresult] = []
        while True:
            while pgconn.is_busy():
                self._wait(select.POLLIN, deadline)
            if (result := pgconn.get_result()) is None:
                return results[-1]
            results.append(result)

    def _wait(self, events: int, deadline: float) -> None:
        poll = select.poll()
        poll.register(self._pgconn.socket, events)
        if not poll.poll(max(0, deadline - time.monotonic()) * 1000):
            raise TimeoutError(
                f"no answer in {TIME_LIMIT + _GRACE:g} s. Check the server, and that its pooler has a connection free"
            )
        self._pgconn.consume_input()

    def _advice(self, statement: str, error: PGresult) -> str:
        if error.error_field(DiagnosticField.SQLSTATE) not in (_NO_RIGHT, _NO_SCHEMA):
            return ""
        names = self._request(
            "rollback; select quote_ident(current_user), quote_ident(coalesce(current_schema(), 'public')),"
            " (select string_agg(quote_ident(tablename), ', ' order by tablename) from pg_tables"
            " where tablename ~ '^perennial_' and schemaname = any(current_schemas(false)))"
        )
        if not names.ntuples:
            return ""
        user, schema, tables = ((names.get_value(0, column) or b"").decode() for column in range(3))
        if not tables:
            grant = f"grant usage, create on schema {schema} to {user}"
            return f". So that the store's tables can be made, run as the database's owner: `{grant}`"
        if statement.split()[0] in ("create", "alter", "drop"):
            return ". This release must change the store's tables. Start it once as the user who owns them"
        return f". Run as the tables' owner: `grant select, insert, update, delete on {tables} to {user}`"

    def close(self) -> None:
        self._connection.close()
