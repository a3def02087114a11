"""A process's access to the store, for sending and reading, and the background thread that wakes supervisors."""

import contextlib
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from actors import broker
from actors.client.commit_watch import CommitWatch
from actors.client.waiting import Waits
from actors.connections.transaction import Transaction
from actors.errors import PerennialError, UsageError
from actors.lifecycle import IS_FOR_A_COMMAND, IS_IMPORTING
from actors.messages.topology import Topology
from actors.settings import Settings
from actors.store import migrations, sql
from actors.store.database import Database, check, is_postgres, label
from actors.store.pool import Pool
from actors.store.sql import PlainScript, Script, Statement
from actors.store.store import Store

T = TypeVar("T")
_LONGEST_IDLE = 10.0  # a connection that has been idle for this many seconds is released
TRUSTED_FOR = 1.0  # seconds for which we skip checking again that a user's connection reaches the store
_BETWEEN_WAKES = 0.002
_AFTER_COMMIT = (0.0, 0.02)  # seconds until each of two wake-ups. Some libraries report a commit before it is made
# Identifies the store's database. A dump that is restored elsewhere keeps the store's id, and perhaps the database's
# name, but gets other oids.
_IDENTITY = Statement("""
    select id, current_database(), cast(tableoid as text),
        (select cast(oid as text) from pg_database where datname = current_database())
    from $store""")
# Checked first, since selecting from a missing table would abort the user's transaction.
_HAS_TABLES = Statement("select to_regclass(:table) is not null")
_FILES = Statement("pragma database_list")
# SQLite waits for its write lock only in a transaction that has not read yet. So we take the lock before we read, with
# this write, which needs no table and changes no data.
_TAKE_WRITE_LOCK = Statement("pragma main.incremental_vacuum(1)")


class Client:
    """One process's client for one app's store. Any thread may use it.

    A background thread sends the wake-ups and releases idle connections. It ends when the client has been idle.
    """

    def __init__(self, settings: Settings, app: str, location: str) -> None:
        # The default store is a file in the state folder. Create the folder, since no supervisor may have run yet.
        if settings.named_store is None:
            with contextlib.suppress(OSError):
                Path(location).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        check(location)
        self._settings = settings
        self._app = app
        self._location = location
        self._pool = Pool(location, app)
        self.waits = Waits(self.use)
        self._identity: object = None
        self._dialect = sql.SQLITE  # until `prepare` has found the dialect of a PostgreSQL store
        # When each user's connection was last found to reach the store.
        self._checked = weakref.WeakKeyDictionary[Any, float]()
        self._lock = threading.Lock()
        self._has_news = threading.Event()
        self._is_running = False
        self._used = 0.0
        self._to_wake: list[tuple[float, frozenset[str]]] = []
        self._commits = CommitWatch()
        self._wakers: dict[frozenset[str], Callable[[], None]] = {}

    def use(self, function: Callable[[Database], T]) -> T:
        """Calls the function with one of our own connections. It must be safe to repeat, as `Pool.use` explains."""
        if IS_IMPORTING.get():
            self._refuse_forbidden_upgrade()
            with contextlib.closing(Store(self._location, self._app)) as db:
                return function(db)
        self._note_use()
        return self._pool.use(function)

    def _refuse_forbidden_upgrade(self) -> None:
        if IS_FOR_A_COMMAND.get():
            with contextlib.closing(Database(self._location, self._app)) as db:
                migrations.has_current_tables(db)  # raises for an earlier format

    def wake(self, jobs: Iterable[str], delays: Iterable[float] = (0,)) -> None:
        """Has the background thread tell the supervisors that these jobs have work, after each of the delays.

        If that fails, their next poll finds the work.
        """
        if IS_IMPORTING.get():
            return
        with self._lock:
            self._to_wake += [(time.monotonic() + delay, frozenset(jobs)) for delay in delays]
        self._note_use()
        self._has_news.set()

    def prepare(self) -> None:
        """Does the blocking part of `within` in advance, so that async code can run that part on a thread."""
        if is_postgres(self._location) and self._identity is None:
            self._learn_identity()

    def _learn_identity(self) -> None:
        # Read the dialect after the statement, which may reconnect and find the store in another schema.
        identity, self._dialect = self.use(lambda db: (db.execute(_IDENTITY)[0], db.dialect))
        self._identity = identity

    def within(self, transaction: Transaction, script: Script[T], wake: Iterable[str] = ()) -> PlainScript[T]:
        """Runs a script in the user's transaction, after checking that the transaction is on the store's database.

        The jobs in `wake` are woken once it commits.
        """
        if transaction.is_postgres != is_postgres(self._location):
            raise self._wrong_database(transaction)
        self.prepare()
        return self._checking(transaction, script, wake)

    def _checking(self, transaction: Transaction, script: Script[T], wake: Iterable[str]) -> PlainScript[T]:
        if transaction.is_postgres:
            result = yield from self._on_postgres(transaction, script)
        else:
            yield from self._in_dialect(self._check_sqlite(transaction))
            result = yield from self._in_dialect(script)
        if jobs := frozenset(wake):
            transaction.after_commit(self._wakers.setdefault(jobs, partial(self.wake, jobs, _AFTER_COMMIT)))
            self._watch_for_commit(transaction, jobs)
        return result

    def _watch_for_commit(self, transaction: Transaction, jobs: frozenset[str]) -> None:
        is_still_open = type(transaction).is_still_open
        if is_still_open and transaction.is_open and not IS_IMPORTING.get():
            with self._lock, contextlib.suppress(TypeError):  # some drivers' connections cannot be weakly referred to
                self._commits.add(transaction.driver, is_still_open, jobs, time.monotonic())
            self._note_use()
            self._has_news.set()

    def _in_dialect(self, script: Script[T]) -> PlainScript[T]:
        return sql.in_dialect(script, self._dialect, self._app, time.time)

    def _on_postgres(self, transaction: Transaction, script: Script[T]) -> PlainScript[T]:
        """Runs the script, after checking that the connection reaches the store.

        The check is skipped if the connection passed one recently and its last script succeeded.
        """
        driver = transaction.driver
        checked = self._checked.pop(driver) if driver in self._checked else -math.inf
        if time.monotonic() >= checked + TRUSTED_FOR:
            yield from self._check_postgres(transaction)
            checked = time.monotonic()
        result = yield from self._in_dialect(script)
        with contextlib.suppress(TypeError):  # some drivers' connections cannot be weakly referred to
            self._checked[driver] = checked
        return result

    def _check_postgres(self, transaction: Transaction) -> PlainScript[None]:
        if (yield from self._in_dialect(self._is_the_store())):
            return
        self._learn_identity()  # the store may have been restored, moved or recreated since we last looked
        if not (yield from self._in_dialect(self._is_the_store())):
            raise self._wrong_database(transaction)

    def _is_the_store(self) -> Script[bool]:
        ((has_tables,),) = yield _HAS_TABLES, {"table": f"{self._dialect.schema}.perennial_store"}
        if not has_tables:
            return False
        return [tuple(row) for row in (yield _IDENTITY, {})] == [self._identity]

    def _check_sqlite(self, transaction: Transaction) -> Script[None]:
        """Checks that the connection is to the store's file, and creates any missing tables.

        The tables are created in the user's transaction, since that may hold the file's only write lock.
        """
        (path,) = (path for _, name, path in (yield _FILES, {}) if name == "main")
        location = self._location
        if not (path and Path(location).exists() and Path(location).samefile(path)):
            raise self._wrong_database(transaction)
        self._refuse_forbidden_upgrade()
        if transaction.driver.in_transaction:
            _ = yield _TAKE_WRITE_LOCK, {}
        yield from migrations.steps_left(sql.SQLITE, location)

    def _wrong_database(self, transaction: Transaction) -> UsageError:
        """The error for a user's connection that leads to another database."""
        return UsageError(
            f"Nothing was written, since this connection does not reach the store at {label(self._location)}."
            " Give a connection to that database, or make this one the store with STORE_URL or App(store=)."
            + transaction.how_to_choose
        )

    def _note_use(self) -> None:
        """Notes that the client is in use, and starts its background thread if that has ended."""
        with self._lock:
            self._used = time.monotonic()
            if not self._is_running:
                threading.Thread(target=self._run_in_background, name="store client", daemon=True).start()
                self._is_running = True

    def _run_in_background(self) -> None:
        while True:
            self._has_news.clear()
            is_released = self._pool.release_idle(_LONGEST_IDLE)
            with self._lock:
                now = time.monotonic()
                jobs, next_look = self._commits.look(now)
                jobs |= {job for at, each in self._to_wake if at <= now for job in each}
                self._to_wake = [entry for entry in self._to_wake if entry[0] > now]
                wait = min(1, next_look, *(at - now for at, _ in self._to_wake))
                is_idle = is_released and now > self._used + _LONGEST_IDLE
                if is_idle:
                    self._is_running = False
            if jobs:
                self._send_wake(jobs)
                time.sleep(_BETWEEN_WAKES)
            if is_idle:
                return
            if next_look < _BETWEEN_WAKES * 2:  # a busy sender would otherwise wake this thread at each send
                time.sleep(wait)
            else:
                self._has_news.wait(wait)

    def _send_wake(self, jobs: set[str]) -> None:
        try:
            connection = broker.publisher.publisher_for(self._settings).connector.connection()
        except PerennialError:
            time.sleep(1)
        else:
            broker.notifying.send_wake_up(connection, Topology(self._app), jobs)


# The key includes the pid, so a forked child makes a client of its own. The parent's stays in this dict, so that no
# finalizer closes the connection that the parent still uses.
_clients: dict[tuple[int, str, str], Client] = {}


def client_for(settings: Settings, app: str) -> Client:
    key = os.getpid(), app, settings.store()
    return _clients.get(key) or _clients.setdefault(key, Client(settings, app, key[2]))
