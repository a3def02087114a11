"""An actor's one lease, under which it holds all its rows and keys. The actor is killed before the lease can lapse."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from actors.store import tables
from actors.store.database import Database

LEASE = 60.0  # seconds for which a renewal lasts
RENEWAL = 2.5  # seconds between renewals
MARGIN = 0.5  # extra seconds before a lease counts as lapsed, for the kernel to kill the actor and its children


class Timer(Protocol):
    """The part of the actor's lease timer that a lease uses. A test can supply its own."""

    def set(self, lease: object, ends: float | None) -> None: ...


class Lease:
    """The actor's side of its lease. Only the store's thread uses it."""

    def __init__(self, db: Database, owner: str, timer: Timer, uptime: Callable[[], float]) -> None:
        self.db = db
        self.owner = owner
        self._timer = timer
        self._uptime = uptime
        self._beat = 0  # counts the renewals
        self._renewed = -math.inf  # the uptime at which the last successful renewal was sent
        self._is_enforced = self._is_in_doubt = False
        # On SQLite: we hold the file lock that keeps our rows from being freed. See `presence.py`.
        self.has_file_lock = False
        self._last_failure = -math.inf  # when a statement last failed, if we have the file lock

    @property
    def values(self) -> dict[str, object]:
        """The parameters that a statement needs for its `HAS_LEASE` condition."""
        return {"owner": self.owner, "beat": self._beat}

    @property
    def next_renewal(self) -> float:
        return self._renewed + RENEWAL

    def keep(self) -> None:
        """Renews the lease if that is due. Call this before each claim, and regularly while anything is held."""
        asked = self._uptime()
        if asked < self.next_renewal and not self._is_in_doubt:
            return
        self._beat += 1
        self.db.execute(tables.holders.RENEW, lease=LEASE, **self.values)
        self._renewed = asked
        self._is_in_doubt = False
        self.enforce(self._is_enforced)

    def doubt(self) -> None:
        """Notes that a statement got no answer, and so may still reach the database.

        The next `keep` then renews the lease, after which that statement can claim nothing.
        """
        self._is_in_doubt = True
        if self.has_file_lock:  # the file lock protects our rows, so put off the kill while we keep trying
            self._last_failure = self._uptime()

    def enforce(self, is_holding: bool) -> None:
        """Sets or clears the kernel's timer that kills the actor. Set it before a row or key is handed to a worker."""
        self._is_enforced = is_holding
        self._timer.set(self, max(self._renewed, self._last_failure) + LEASE if is_holding else None)


class Holder(NamedTuple):
    """An actor's lease, as the store has it."""

    owner: str
    beat: int
    lease: float
    silent: float  # the lease has not been renewed for at least this many seconds


class Watch:
    """A supervisor's side: tells when a lease has gone unrenewed for its whole length.

    It never compares hosts' clocks. It only measures how long a lease's renewal counter (`beat`) has stayed the same,
    and adds the time that other supervisors have stored. Otherwise each restart of the supervisors would start the wait
    again, and a dead host's runs might never be freed.
    """

    def __init__(self) -> None:
        self._silent_since: dict[tuple[str, int], float] = {}

    def see(self, holders: Iterable[Holder], answered: float) -> None:
        """Notes the current beats. `answered` is an uptime taken after the holders were read."""
        before = self._silent_since
        self._silent_since = {
            (owner, beat): min(before.get((owner, beat), math.inf), answered - silent)
            for owner, beat, _, silent in holders
        }

    def silence(self, holder: Holder, asked: float) -> float:
        """The least time for which the lease has not been renewed. `asked` is an uptime taken before it was read."""
        return asked - self._silent_since[holder.owner, holder.beat]

    def has_lapsed(self, holder: Holder, asked: float) -> bool:
        return self.silence(holder, asked) > holder.lease + MARGIN
