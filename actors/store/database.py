"""One connection to SQLite or PostgreSQL, which reconnects after a failure. `sql.py` says how to write statements."""

import contextlib
import importlib.util
import math
import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from actors.errors import StoreUnavailable, UsageError
from actors.messages.envelope import digest
from actors.store import loans, sql
from actors.store.errors import Conflict, FailedEarly, InDoubt, Refused
from actors.store.sql import Dialect, Rows, Script, Statement, Values

T = TypeVar("T")
IN_MEMORY = ":memory:"
_LOCK = Statement("select pg_advisory_xact_lock(:number)")
_TRY_LOCK = Statement("select pg_try_advisory_xact_lock(:number)")
_SHARE_LOCK = Statement("select pg_advisory_xact_lock_shared(:number)")


def is_postgres(location: str) -> bool:
    return location.startswith("postgresql://")


def check(location: str) -> None:
    """Raises `UsageError` for a location that can never work. It does not connect."""
    if is_postgres(location):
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
    """The location without its user, password and options, so that it is safe to print."""
    if not is_postgres(location):
        return location
    authority, slash, rest = location.removeprefix("postgresql://").partition("/")
    return f"postgresql://{authority.rpartition('@')[2]}{slash}{rest}".partition("?")[0]


class Connection(Protocol):
    """What `Database` needs of a driver. `postgres.py` and `sqlite.py` each have one."""

    def schema(self, deadline: float) -> str: ...
    def execute(self, statements: Sequence[tuple[str, Values]], *, patient: bool, deadline: float) -> list[Rows]: ...
    def kind_of(self, error: Exception) -> type[StoreUnavailable]: ...
    def roll_back(self) -> None: ...
    def close(self) -> None: ...


class Answer:
    """The future result of a queued statement. Reading `rows` sends all the statements that are queued."""

    def __init__(self, send: Callable[[], None]) -> None:
        self._send = send
        self.received: Rows | None = None

    @property
    def rows(self) -> Rows:
        if self.received is None:
            self._send()
        assert self.received is not None
        return self.received


class Database:
    """One app's connection to a database. Threads may share it, and take turns. It raises the errors in `errors.py`."""

    def __init__(self, location: str, app: str, clock: Callable[[], float] | None = None) -> None:
        """A test can give a `clock`, which is then used in place of the store's."""
        self.location = location
        self.app = app
        self._clock = clock or time.time
        self.is_postgres = is_postgres(location)
        self._dialect = Dialect(self.is_postgres, "", has_clock=self.is_postgres and clock is None)
        self._connection: Connection | None = None
        self._lock = threading.RLock()
        self._in_transaction = self._is_patient = False
        self.last_used = self.last_answered = -math.inf  # by the monotonic clock
        self._deadline = math.inf  # the monotonic time by which the database must next answer
        self._loan: loans.Loan | None = None  # in an actor: the supervisor's permission to hold a connection
        self._is_in_use = False
        self._was_recalled = False  # the last connection was closed only because another actor needed one
        self._queued: list[tuple[str, Values, Answer]] = []
        if not self.is_postgres and location != IN_MEMORY:
            with _FORKING:
                _FILES.add(self)

    def on_connect(self) -> None:
        """Called with each new connection, before it is used."""

    @property
    def dialect(self) -> Dialect:
        """The database's SQL dialect and the store's schema. Reading this connects, if the schema is not known yet."""
        if not self._dialect.schema:
            with self._lock, self._translating_errors():
                self._ensure_connected()
        return self._dialect

    def find_schema(self) -> None:
        """Looks up the store's schema. Call it again if another process may have made the store since we connected."""
        with self._translating_errors():
            self._dialect = self._dialect._replace(schema=self._ensure_connected().schema(self._deadline))

    @contextlib.contextmanager
    def in_use(self, deadline: float = math.inf) -> Iterator[None]:
        """Keeps the connection open for the block, and closes it afterwards if other actors are waiting for one.

        `deadline` is the monotonic time by which the store must first answer. Use this on one thread at a time.
        """
        try:
            self._is_in_use = True
            self._deadline = deadline
            yield
        finally:
            self._is_in_use = False
            self._deadline = math.inf
            self._give_up_if_recalled()

    def _give_up_if_recalled(self) -> None:
        if (loan := self._loan) and loan.is_recalled and self._lock.acquire(blocking=False):
            try:
                if self._loan is loan and not self._is_in_use:
                    self.close()
                    self._was_recalled = True
            finally:
                self._lock.release()

    def execute(self, statement: Statement | str, **values: object) -> Rows:
        """Sends the statement now, after any that are queued, and returns its rows."""
        with self._lock:
            return self._queue(statement, values).rows

    def queue(self, statement: Statement | str, **values: object) -> Answer:
        """Queues the statement, to save a round trip. It is sent when any result is next needed, or with the commit.

        Call this only in a transaction.
        """
        assert self._in_transaction
        return self._queue(statement, values)

    def _queue(self, statement: Statement | str, values: Values) -> Answer:
        if self._connection is None:
            if self._in_transaction:
                raise StoreUnavailable(f"the connection to the store at {label(self.location)} was lost")
            with self._translating_errors():
                self._ensure_connected()
        text = sql.render(Statement(statement) if isinstance(statement, str) else statement, self._dialect)
        answer = Answer(self._send)
        self._queued.append((text, sql.encoded(values, self.app, self._clock()), answer))
        return answer

    def _send(self) -> None:
        queued, self._queued = self._queued, []
        self.last_used = time.monotonic()
        statements = [(text, values) for text, values, _ in queued]
        with self._translating_errors(is_commit=statements[-1][0] == "commit"):
            results = self._ensure_connected().execute(statements, patient=self._is_patient, deadline=self._deadline)
        self.last_answered = time.monotonic()
        self._deadline = math.inf
        for (_, _, answer), rows in zip(queued, results, strict=True):
            answer.received = rows

    @contextlib.contextmanager
    def _translating_errors(self, *, is_commit: bool = False) -> Iterator[None]:
        """Turns a driver's error into one from `errors.py`, and closes the connection unless it is still usable."""
        try:
            yield
        except BaseException as error:
            # Only tests use a store in memory. Let a `UsageError` reach the test unchanged, since as a
            # `StoreUnavailable` it would be retried in vain.
            is_for_a_test = isinstance(error, UsageError) and self.location == IN_MEMORY
            if isinstance(error, StoreUnavailable) or not isinstance(error, Exception) or is_for_a_test:
                self.close()  # also after a handler's timeout, which may have left a request half sent
                raise
            kind = self._connection.kind_of(error) if self._connection else StoreUnavailable
            if kind is StoreUnavailable:
                self.close()
                may_have_committed = is_commit and self.is_postgres and not isinstance(error, FailedEarly)
                kind = InDoubt if may_have_committed else kind
            what = {Conflict: "is busy", Refused: "refuses a value"}.get(kind, "is unavailable")
            cause = str(error).strip().partition("\n")[0]
            raise kind(f"the store at {label(self.location)} {what}: {cause}") from None

    def play(self, script: Script[T]) -> T:
        """Runs a `Script` on this connection, and returns its result."""
        return sql.play(script, lambda statement, values: self.execute(statement, **values))

    def play_with_commit(self, script: Script[T]) -> T:
        """Like `play`, in a transaction. The last writes are sent with the commit, which saves a round trip."""

        def execute(statement: Statement, values: Values) -> Rows:
            if "bodies" in values and any("bodies" in earlier for _, earlier, _ in self._queued):
                self._send()  # so that a request has a bounded size
            answer = self.queue(statement, **values)
            return answer.rows if sql.gives_rows(self._queued[-1][0]) else []

        with self.transaction():
            return sql.play(script, execute)

    @contextlib.contextmanager
    def transaction(self, *, keep: bool = True, patient: bool = False) -> Iterator[None]:
        """Commits at the end of the block, or rolls back if `keep` is false.

        A nested block joins the outer transaction. If `patient`, the statements have no time limit.
        """
        with self._lock:
            if self._in_transaction:
                yield
                return
            self._queue("begin", {})
            self._in_transaction = True
            self._is_patient = patient
            try:
                yield
                self.execute("commit" if keep else "rollback")
            except BaseException:
                self._roll_back()
                raise
            finally:
                self._in_transaction = self._is_patient = False

    def _roll_back(self) -> None:
        self._queued = []
        if self._connection:
            # If the rollback fails, the connection is closed, which also ends the transaction.
            with contextlib.suppress(StoreUnavailable), self._translating_errors():
                self._connection.roll_back()

    def lock(self, name: str, *, shared: bool = False) -> None:
        """Takes the app's advisory lock with this name, until the transaction ends.

        `shared` locks do not block each other. On SQLite this does nothing, since it has only one writer at a time.
        """
        if self.is_postgres:
            self.queue(_SHARE_LOCK if shared else _LOCK, number=digest(self.app, name))

    def try_lock(self, name: str) -> Answer:
        """Like `lock`, but it does not wait. The answer's one value says whether we have got the lock."""
        return self.queue(_TRY_LOCK, number=digest(self.app, name)) if self.is_postgres else self.queue("select true")

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def _ensure_connected(self) -> Connection:
        if self._connection is None:
            is_known, self._was_recalled = self._was_recalled, False
            try:
                self._connection = self._connect()
                # Skip this setup if we closed the last connection only to let another actor have one. That can happen
                # often, so reconnecting must be cheap.
                if not is_known:
                    self.find_schema()
                    self.on_connect()
            except BaseException:
                self.close()
                raise
        return self._connection

    def _connect(self) -> Connection:
        """Opens a connection. The driver is imported only here, since that is slow and an app needs only one driver."""
        if not self.is_postgres:
            from actors.store.sqlite import SqliteConnection

            return SqliteConnection(self.location)
        from actors.store.postgres import PostgresConnection

        self._loan = loans.borrow(self._deadline)
        connection = PostgresConnection(self.location, self._deadline)
        if self._loan:
            self._loan.cover(connection.socket, self._give_up_if_recalled)
        return connection

    def release(self) -> None:
        """Closes a connection to PostgreSQL until the next statement. A SQLite file stays open."""
        if self.is_postgres:
            self.close()

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            loan, self._loan = self._loan, None
            self._queued = []
            try:
                if connection:
                    connection.close()
            finally:
                if loan:
                    loan.end()


_FILES = weakref.WeakSet[Database]()  # this process's SQLite stores
_FORKING = threading.Lock()
_UNTIL_FORKED = contextlib.ExitStack()


def _close_files() -> None:
    """Closes every SQLite store until the fork is over. Each is opened again at its next statement.

    A child inherits SQLite's in-memory record of which files are locked, but not the locks themselves. Even through a
    new connection, it would then write to a write-ahead log that another process is free to delete.
    """
    _FORKING.acquire()
    _UNTIL_FORKED.callback(_FORKING.release)
    for db in _FILES:
        _UNTIL_FORKED.enter_context(db._lock)
        db.close()


os.register_at_fork(before=_close_files, after_in_parent=_UNTIL_FORKED.close, after_in_child=_UNTIL_FORKED.close)
