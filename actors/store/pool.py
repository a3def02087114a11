"""A small pool of connections to the store, which a process's threads share, with a time limit for each call."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from actors.durations import LONGEST_BLOCK
from actors.errors import StoreUnavailable
from actors.store.database import Database, label
from actors.store.errors import Conflict, InDoubt, Refused
from actors.store.store import Store

T = TypeVar("T")
SIZE = 4
CALL_LIMIT = 12.0  # seconds for a call to get its first answer, including retries and the wait for a connection
_LAST_TRY = 0.75  # no try begins after this share of `CALL_LIMIT`, since it would be cut short
_AFTER_CONFLICT = 0.02


class Pool:
    """A thread-safe pool. Calls get connections in order of arrival, and each connection is opened at its first use."""

    def __init__(self, location: str, app: str) -> None:
        self._all = [Store(location, app) for _ in range(SIZE)]
        self._lock = threading.Lock()
        self._calls: dict[threading.Event, Store | None] = {}  # in order, each with its connection once it has one

    def use(self, function: Callable[[Database], T]) -> T:
        """Calls the function with a connection.

        The function must be safe to repeat. It is called again after a transaction conflict, or if an idle connection
        turns out to be broken.
        """
        with self._taking() as (db, since):
            deadline = since + CALL_LIMIT
            last_try = since + _LAST_TRY * CALL_LIMIT
            may_be_dead = db.is_connected  # its server may have restarted, or its file been replaced
            is_in_doubt = False
            while True:
                try:
                    with db.in_use(deadline):
                        return function(db)
                except Refused:
                    raise
                except StoreUnavailable as error:
                    is_in_doubt |= isinstance(error, InDoubt)
                    if time.monotonic() >= last_try or not (may_be_dead or isinstance(error, Conflict)):
                        raise (InDoubt(str(error)) if is_in_doubt else error) from None
                    if isinstance(error, Conflict):
                        time.sleep(_AFTER_CONFLICT)
                    else:
                        may_be_dead = False

    @contextlib.contextmanager
    def _taking(self) -> Iterator[tuple[Store, float]]:
        """Waits for a free connection. Yields it, with the time from which the call's limit counts.

        That time is reset whenever the store answers another call, so that a busy pool does not look like an outage.
        """
        served = threading.Event()
        since = time.monotonic()
        try:
            with self._lock:
                self._calls[served] = None
                self._serve()
            while (db := self._calls[served]) is None:
                served.wait(min(LONGEST_BLOCK, since + CALL_LIMIT - time.monotonic()))
                since = max(since, *(each.last_answered for each in self._all))
                if time.monotonic() >= since + CALL_LIMIT:
                    raise StoreUnavailable(
                        f"the store at {label(self._all[0].location)} is unavailable: this process's other calls have"
                        f" had no answer in {CALL_LIMIT:g} s"
                    )
            yield db, since
        finally:
            with self._lock:
                self._calls.pop(served, None)
                self._serve()

    def _serve(self) -> None:
        """Hands free connections to waiting calls. Open ones go first, so that a lone thread uses only one."""
        free = sorted(self._free(), key=lambda db: not db.is_connected)
        for served, taken in self._calls.items():
            if not free:
                return
            if taken is None:
                self._calls[served] = free.pop(0)
                served.set()

    def _free(self) -> list[Store]:
        return [db for db in self._all if db not in self._calls.values()]

    def release_idle(self, seconds: float) -> bool:
        """Closes connections to PostgreSQL that were unused for `seconds`. Returns whether none is open or in use."""
        with self._lock:
            for db in self._free():
                if time.monotonic() >= db.last_used + seconds:
                    db.release()
            return not (self._calls or any(db.is_connected and db.is_postgres for db in self._all))
