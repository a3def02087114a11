"""A process's own way to the store, for sending and asking, and the errands that follow from that."""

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
from actors.client.waiting import Waits
from actors.connections.transaction import Transaction
from actors.errors import PerennialError, UsageError
from actors.lifecycle import IS_IMPORTING
from actors.messages.topology import Topology
from actors.settings import Settings
from actors.store import migrations, sql
from actors.store.database import Database, check, is_postgres, label
from actors.store.pool import Pool
from actors.store.sql import PlainScript, Script, Statement
from actors.store.store import Store

T = TypeVar("T")
_LINGER = 10.0  # a connection that has been idle for this long is given back
TRUSTED_FOR = 1.0  # how long a user's connection counts as reaching the store, so that busy senders save two queries
_BETWEEN_WAKES = 0.002
_AFTER_COMMIT = (0.0, 0.02)  # twice, since some libraries tell us just before the commit
# A dump that is restored elsewhere keeps the id, and perhaps the name. It gets other oids.
_IDENTITY = Statement("""
    select id, current_database(), cast(tableoid as text),
        (select cast(oid as text) from pg_database where datname = current_database())
    from $store""")
# Asking for a table that is missing would spoil the user's transaction.
_HAS_TABLES = Statement("select to_regclass(:table) is not null")
_FILES = Statement("pragma database_list")
# SQLite waits for its write lock only in a transaction that has not read yet. So before we read, we run this: a write
# that needs no table and changes no data.
_TAKE_WRITE_LOCK = Statement("pragma main.incremental_vacuum(1)")


class Client:
    """Any thread may use it. A thread of its own does what a sender need not wait for, and ends when it is idle."""

    def __init__(self, settings: Settings, app: str, location: str) -> None:
        if settings.named_store is None:  # the private broker's store, in a folder that no supervisor may have made yet
            with contextlib.suppress(OSError):
                Path(location).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        check(location)
        self._settings, self._app, self._location = settings, app, location
        self._pool, self.waits = Pool(location, app), Waits(self.use)
        self._identity: object = None
        self._dialect = sql.SQLITE  # until `prepare` has found that of a PostgreSQL store
        self._checked = weakref.WeakKeyDictionary[Any, float]()  # when each user's connection was found to reach it
        self._lock, self._nudge = threading.Lock(), threading.Event()
        self._is_running, self._used = False, 0.0
        self._to_wake: list[tuple[float, frozenset[str]]] = []
        self._wakers: dict[frozenset[str], Callable[[], None]] = {}

    def use(self, function: Callable[[Database], T]) -> T:
        """The function must be safe to repeat. `Pool.use` says when it is."""
        if IS_IMPORTING.get():
            with contextlib.closing(Store(self._location, self._app)) as db:
                return function(db)
        self._keep_running()
        return self._pool.use(function)

    def wake(self, jobs: Iterable[str], delays: Iterable[float] = (0,)) -> None:
        """Tells the supervisors that there is work. If that fails, their poll finds it."""
        if IS_IMPORTING.get():
            return
        with self._lock:
            self._to_wake += [(time.monotonic() + delay, frozenset(jobs)) for delay in delays]
        self._keep_running()
        self._nudge.set()

    def prepare(self) -> None:
        """Does all that `within` has to wait for, so that an event loop can have a thread do it."""
        if is_postgres(self._location) and self._identity is None:
            self._learn_identity()

    def _learn_identity(self) -> None:
        # The statement goes first: it may connect again, and then find the store in another schema.
        identity, self._dialect = self.use(lambda db: (db.execute(_IDENTITY)[0], db.dialect))
        self._identity = identity

    def within(self, transaction: Transaction, script: Script[T], wake: Iterable[str] = ()) -> PlainScript[T]:
        """Runs a script in the user's transaction, once it is sure that this is on the store's own database."""
        if transaction.is_postgres != is_postgres(self._location):
            raise self._elsewhere(transaction)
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
        return result

    def _in_dialect(self, script: Script[T]) -> PlainScript[T]:
        return sql.in_dialect(script, self._dialect, self._app, time.time)

    def _on_postgres(self, transaction: Transaction, script: Script[T]) -> PlainScript[T]:
        """A connection is checked again if that was a while ago, or if its last script failed."""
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
        self._learn_identity()  # the store may have been restored, moved or made anew since we looked
        if not (yield from self._in_dialect(self._is_the_store())):
            raise self._elsewhere(transaction)

    def _is_the_store(self) -> Script[bool]:
        ((has_tables,),) = yield _HAS_TABLES, {"table": f"{self._dialect.schema}.perennial_store"}
        if not has_tables:
            return False
        return [tuple(row) for row in (yield _IDENTITY, {})] == [self._identity]

    def _check_sqlite(self, transaction: Transaction) -> Script[None]:
        """The user's transaction may hold the file's one lock, so missing tables have to be made in it."""
        (path,) = (path for _, name, path in (yield _FILES, {}) if name == "main")
        location = self._location
        if not (path and Path(location).exists() and Path(location).samefile(path)):
            raise self._elsewhere(transaction)
        if transaction.driver.in_transaction:
            _ = yield _TAKE_WRITE_LOCK, {}
        yield from migrations.steps_left(sql.SQLITE, location)

    def _elsewhere(self, transaction: Transaction) -> UsageError:
        return UsageError(
            f"Nothing was written, since this connection does not reach the store at {label(self._location)}."
            " Give a connection to that database, or make this one the store with STORE_URL or App(store=)."
            + transaction.how_to_choose
        )

    def _keep_running(self) -> None:
        with self._lock:
            self._used = time.monotonic()
            if not self._is_running:
                threading.Thread(target=self._run_errands, name="store client", daemon=True).start()
                self._is_running = True

    def _run_errands(self) -> None:
        while True:
            self._nudge.clear()
            is_released = self._pool.release_idle(_LINGER)
            with self._lock:
                now = time.monotonic()
                jobs = {job for at, each in self._to_wake if at <= now for job in each}
                self._to_wake = [entry for entry in self._to_wake if entry[0] > now]
                wait = min((at - now for at, _ in self._to_wake), default=1)
                if is_idle := is_released and now > self._used + _LINGER:
                    self._is_running = False
            if jobs:
                self._send_wake(jobs)
                time.sleep(_BETWEEN_WAKES)
            if is_idle:
                return
            self._nudge.wait(wait)

    def _send_wake(self, jobs: set[str]) -> None:
        try:
            connection = broker.publisher.publisher_for(self._settings).connector.connection()
        except PerennialError:
            time.sleep(1)
        else:
            broker.notifying.send_wake_up(connection, Topology(self._app), jobs)


# By pid too. A parent's client stays here in a forked child, so that no finalizer touches its connection.
_clients: dict[tuple[int, str, str], Client] = {}


def client_for(settings: Settings, app: str) -> Client:
    key = os.getpid(), app, settings.store()
    return _clients.get(key) or _clients.setdefault(key, Client(settings, app, key[2]))
