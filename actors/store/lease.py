"""An actor's one lease, under which it holds all its rows and keys. It is killed before that can lapse."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from actors.store import tables
from actors.store.database import Database

LEASE = 60.0
RENEWAL = 2.5
MARGIN = 0.5  # for the kernel to kill an actor and its children


class Timer(Protocol):
    """What a lease needs of the actor's lease timer, so that a test can stand in for that."""

    def set(self, lease: object, ends: float | None) -> None: ...


class Lease:
    """Only the store's thread uses it."""

    def __init__(self, db: Database, owner: str, timer: Timer, uptime: Callable[[], float]) -> None:
        self.db, self.owner, self._timer, self._uptime = db, owner, timer, uptime
        self._beat, self._renewed = 0, -math.inf
        self._is_enforced = self._is_in_doubt = False
        self.has_file_lock = False  # which keeps its rows ours for as long as we live; see `presence.py`
        self._last_failure = -math.inf  # under that lock

    @property
    def values(self) -> dict[str, object]:
        """For a statement that claims something."""
        return {"owner": self.owner, "beat": self._beat}

    @property
    def next_renewal(self) -> float:
        return self._renewed + RENEWAL

    def keep(self) -> None:
        """Renews it if that is due. Call this before each claim, and while anything is held."""
        asked = self._uptime()
        if asked < self.next_renewal and not self._is_in_doubt:
            return
        self._beat += 1
        self.db.execute(tables.holders.RENEW, lease=LEASE, **self.values)
        self._renewed, self._is_in_doubt = asked, False
        self.enforce(self._is_enforced)

    def doubt(self) -> None:
        """A statement got no answer, and may yet arrive. After the next renewal, it can claim nothing."""
        self._is_in_doubt = True
        if self.has_file_lock:  # the timer then kills only an actor that has stopped trying, as a frozen one has
            self._last_failure = self._uptime()

    def enforce(self, is_holding: bool) -> None:
        """Sets the kernel's timer while anything is held, and before it is handed to a worker."""
        self._is_enforced = is_holding
        self._timer.set(self, max(self._renewed, self._last_failure) + LEASE if is_holding else None)


class Holder(NamedTuple):
    """An actor's lease, as the store has it."""

    owner: str
    beat: int
    lease: float
    silent: float  # the beat has stayed the same for at least this many seconds


class Watch:
    """Tells when a lease has gone unrenewed for its whole length. It compares no clocks: it only times what it sees.

    It goes on from the times that other supervisors have stored. Otherwise each restart of the supervisors would start
    the wait again, and a dead host's runs might never be freed.
    """

    def __init__(self) -> None:
        self._silent_since: dict[tuple[str, int], float] = {}

    def see(self, holders: Iterable[Holder], answered: float) -> None:
        """`answered` is an uptime after the holders were read."""
        before = self._silent_since
        self._silent_since = {
            (owner, beat): min(before.get((owner, beat), math.inf), answered - silent)
            for owner, beat, _, silent in holders
        }

    def silence(self, holder: Holder, asked: float) -> float:
        """`asked` is an uptime before the holder was read."""
        return asked - self._silent_since[holder.owner, holder.beat]

    def has_lapsed(self, holder: Holder, asked: float) -> bool:
        return self.silence(holder, asked) > holder.lease + MARGIN
