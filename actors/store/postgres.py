"""A connection to PostgreSQL that keeps nothing in its session, so that it may go through a pooler such as PgBouncer.

A pooler gives each transaction whichever session is free. A setting or a prepared statement would stay behind in that
session, and affect other clients. So each request is one string of SQL, with its own time limits and with its values
quoted in it.
"""

import base64
import math
import select
import time
from collections.abc import Sequence

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from actors.errors import StoreUnavailable
from actors.store import placement
from actors.store.errors import Conflict, FailedEarly, Refused
from actors.store.sql import Rows, Values, in_pyformat

TIME_LIMIT = 10.0  # seconds for a request, and for staying idle inside a transaction
LOCK_LIMIT = 2.0  # for waiting on another transaction
_GRACE = 2.0  # extra seconds that we wait, so that a live server can report its own timeout first
# Under a stricter isolation level, a transaction that has waited for a lock would not see what the lock's last holder
# wrote.
_ISOLATION = "isolation level read committed"
# Our tables swing between empty and millions of rows faster than their statistics are updated. Each statement is
# written for an index, so the planner's other choices are turned off.
_BY_INDEX = [f"set local {each} = off" for each in ("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit")]
_QUOTED = "select quote_ident(nullif(:schema, ''))"
# What `_advice` needs to write a `grant`: our role, whether the schema exists, and the store's tables.
_NAMES_FOR_ADVICE = """
    select quote_ident(current_user), exists (select from pg_namespace where quote_ident(nspname) = :schema),
        (select string_agg(:schema || '.' || quote_ident(tablename), ', ' order by tablename) from pg_tables
         where tablename ~ '^perennial_' and quote_ident(schemaname) = :schema)"""
_ENCODINGS = ("UTF8", "SQL_ASCII")  # SQL_ASCII stores whatever bytes it is given
_GAP = "\0"  # marks where a body goes in a request. No quoted value can contain it
_NO_RIGHT, _NO_SCHEMA = "42501", "3F000"
_CONFLICTS = ("40001", "40P01", "55P03")  # a serialization failure, a deadlock, and the lock's time limit
_REFUSALS = ("22", "23", "54")  # the classes for bad data, a broken constraint, and a value that is too large


class _ServerError(Exception):
    def __init__(self, text: str, sqlstate: str) -> None:
        super().__init__(text)
        self.sqlstate = sqlstate


class _EarlyServerError(_ServerError, FailedEarly):
    pass


class PostgresConnection:
    """One psycopg connection. Each `deadline` is a `time.monotonic()` value, which can only shorten the time limits."""

    def __init__(self, url: str, deadline: float) -> None:
        seconds = round(max(2, min(5, deadline - time.monotonic())))  # libpq takes no less than 2
        self._connection = psycopg.connect(url, autocommit=True, connect_timeout=seconds, client_encoding="utf8")
        if (encoding := self._connection.info.parameter_status("server_encoding")) not in _ENCODINGS:
            self._connection.close()
            raise ValueError(
                f"its encoding is {encoding}, which cannot hold every error or result. Name a database that was made"
                " with `create database NAME encoding 'UTF8' template template0`"
            )
        self._quote = psycopg.ClientCursor(self._connection).mogrify
        self._reader = Transformer(self._connection)
        self._pgconn = self._connection.pgconn
        self.socket = self._pgconn.socket
        self._is_advising = False

    def schema(self, deadline: float) -> str:
        """The quoted name of the schema that has the store, or else of the one in which it would be made."""
        (found,) = self.execute([(placement.SCHEMAS, {})], patient=False, deadline=deadline)[0]
        chosen = placement.choose(placement.Schemas(*found))
        ((schema,),) = self.execute([(_QUOTED, {"schema": chosen})], patient=False, deadline=deadline)[0]
        return schema or ""

    def execute(self, statements: Sequence[tuple[str, Values]], *, patient: bool, deadline: float) -> list[Rows]:
        """Sends all the statements in one round trip. If `patient`, they have no time limit."""
        texts = list[str]()  # the caller's statements, with our settings between them
        answers = list[int]()  # the index in `texts` of each of the caller's statements
        if statements[0][0] != "begin" and self._pgconn.transaction_status == TransactionStatus.IDLE:
            texts += [f"set transaction {_ISOLATION}", *_settings(patient)]
        bodies = list[bytes]()
        for text, values in statements:
            if isinstance(value := values.get("bodies"), bytes):
                bodies += [value] * text.count(":bodies")
                text = text.replace(":bodies", f"decode('{_GAP}', 'base64')")
            before, after = _settings_around(text, patient)
            texts += before
            answers.append(len(texts))
            texts += [f"begin {_ISOLATION}" if text == "begin" else self._quote(in_pyformat(text), values), *after]
        seconds = math.inf if patient else min(TIME_LIMIT + _GRACE, deadline - time.monotonic())
        results = self._request("; ".join(texts), seconds, bodies)
        if results[-1].status == ExecStatus.FATAL_ERROR:
            error = self._error(texts[min(len(results), len(texts)) - 1], results[-1])
            is_early = error.sqlstate and len(results) < len(texts)  # a lost connection has no sqlstate
            raise _EarlyServerError(str(error), error.sqlstate) if is_early else error
        return [self._rows(results[place]) for place in answers]

    def _rows(self, result: PGresult) -> Rows:
        if not result.ntuples:
            return []
        self._reader.set_pgresult(result)
        rows = self._reader.load_rows(0, result.ntuples, tuple)
        self._reader.set_pgresult(None)  # otherwise the reader would keep the bodies in memory
        return rows

    def _request(self, text: str, seconds: float, bodies: Sequence[bytes] = ()) -> list[PGresult]:
        """Sends the SQL and returns each statement's result, up to the first error. It gives up after `seconds`.

        psycopg's own `execute` would wait without end for a frozen server, or for a pooler that has no session free.
        """
        pgconn = self._pgconn
        deadline = time.monotonic() + seconds
        pgconn.send_query(_filled_in(text, bodies))
        while pgconn.flush():
            self._wait(select.POLLIN | select.POLLOUT, deadline)
        results: list[PGresult] = []
        while True:
            while pgconn.is_busy():
                self._wait(select.POLLIN, deadline)
            if (result := pgconn.get_result()) is None:
                return results
            results.append(result)

    def _wait(self, events: int, deadline: float) -> None:
        poll = select.poll()
        poll.register(self._pgconn.socket, events)
        if not poll.poll(None if deadline == math.inf else max(0, deadline - time.monotonic()) * 1000):
            raise TimeoutError(
                f"no answer in {TIME_LIMIT + _GRACE:g} s. Check the server, and that its pooler has a connection free"
            )
        self._pgconn.consume_input()

    def _error(self, statement: str, result: PGresult) -> _ServerError:
        cause = (result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message).decode(errors="replace")
        sqlstate = (result.error_field(DiagnosticField.SQLSTATE) or b"").decode()
        if sqlstate in (_NO_RIGHT, _NO_SCHEMA) and not self._is_advising:  # `_advice` may itself be denied
            self._is_advising = True
            try:
                cause += self._advice(statement)
            finally:
                self._is_advising = False
        return _ServerError(cause, sqlstate)

    def _advice(self, statement: str) -> str:
        """For an error about rights or the schema: a sentence that says how to fix it."""
        self.roll_back()
        if not (schema := self.schema(math.inf)):
            return ". The search path in the URL names no schema that exists and that this role may use"
        question = _NAMES_FOR_ADVICE, {"schema": schema}
        ((user, has_schema, tables),) = self.execute([question], patient=False, deadline=math.inf)[0]
        if not tables:
            grant = f"grant usage, create on schema {schema} to {user}"
            fix = grant if has_schema else f"create schema {schema}; {grant}"
            return f". So that the store's tables can be made, run as the database's owner: `{fix}`"
        if statement.startswith(("create", "alter", "drop")):
            return ". This release must change the store's tables. Start it once as the user who owns them"
        fix = f"grant usage on schema {schema} to {user}; grant select, insert, update, delete on {tables} to {user}"
        return f". Run as the tables' owner: `{fix}`"

    def kind_of(self, error: Exception) -> type[StoreUnavailable]:
        if isinstance(error, _ServerError) and error.sqlstate in _CONFLICTS:
            return Conflict
        if isinstance(error, _ServerError) and error.sqlstate.startswith(_REFUSALS):
            return Refused
        return Refused if isinstance(error, psycopg.DataError | UnicodeError) else StoreUnavailable

    def roll_back(self) -> None:
        if self._pgconn.transaction_status != TransactionStatus.IDLE:
            self._request("rollback", TIME_LIMIT + _GRACE)

    def close(self) -> None:
        self._connection.close()


def _filled_in(text: str, bodies: Sequence[bytes]) -> bytes:
    """Replaces each `_GAP` in the SQL with a body in base64. Quoting a body would take ten times its size."""
    first, *rest = text.encode().split(_GAP.encode())
    pieces = [first]
    for body, after in zip(bodies, rest, strict=True):
        pieces += [base64.b64encode(body), after]
    return b"".join(pieces)


def _settings(patient: bool) -> list[str]:
    """The `set local` statements with which each transaction begins."""
    limits = [
        f"set local statement_timeout = {0 if patient else round(TIME_LIMIT * 1000)}",
        f"set local lock_timeout = {round((TIME_LIMIT if patient else LOCK_LIMIT) * 1000)}",
        f"set local idle_in_transaction_session_timeout = {round(TIME_LIMIT * 1000)}",
    ]
    return limits if patient else limits + _BY_INDEX


def _settings_around(statement: str, patient: bool) -> tuple[list[str], list[str]]:
    """What to send before a statement, and after it."""
    if statement == "begin":
        return [], _settings(patient)
    if statement.startswith("update") and "json_to_recordset" in statement:
        # Without statistics, the planner may choose a nested loop, which compares each updated row with the whole
        # batch.
        return ["set local enable_nestloop = off"], ["set local enable_nestloop = on"]
    return [], []
