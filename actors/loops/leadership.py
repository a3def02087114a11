"""When an actor may run a loop: it must be the loop's active actor, and its worker must be free."""

import math
from typing import Generic, TypeVar

from msgspec import Struct

from actors.protocol.loop_record import Copy

SETTLE = 3.0  # seconds for which a newly active actor reads other actors' copies of the record before it acts
COPY_EVERY = 5.0  # an actor publishes a copy of the loop's record at least this often, in seconds
_HANDOVER_AGE = 30.0  # seconds. `inherit` ignores an older copy, which may come from a broker's restored snapshot


class Leadership(Struct):
    """Whether this actor's echoes prove that it is the loop's active actor (loop rules 5 and 7).

    Each actor publishes copies of the loop's record to the loop's queue. An echo is an actor's own copy, delivered back
    to it. The broker delivers that queue to only one consumer, so an echo proves that the actor was that consumer. The
    actor has "settled", and may act, once its echoes have been unbroken for `SETTLE` seconds.

    Each subscription has a new `Leadership`. All times are uptimes.
    """

    seen: int  # the counter of our last echo; what we sent before this subscription proves nothing
    since: float | None = None  # when the current series of echoes, with none missing, began
    proof: float = -math.inf  # when we sent the copy that was echoed last
    settles: float = math.inf  # an echo of a copy that was sent at or after this time allows the actor to act
    predecessor: Copy | None = None  # the previous active actor's copy, if that actor had settled
    takeover: int | None = None  # the counter of our first copy to outrank the previous actor's (rule 14)

    def echo(self, copy: Copy, now: float) -> bool:
        """Notes the echo of one of our own copies. Returns False if it is an old one."""
        if copy.counter <= self.seen:
            return False
        if self.since is not None and copy.counter != self.seen + 1:
            # Some of our copies went to another actor, which was active meanwhile. So settling starts again.
            self.since = None
            self.settles = math.inf
            self.predecessor = None
            self.takeover = None
        if self.since is None:
            self.since = now
            self.settles = min(self.settles, now + SETTLE)
        self.seen = copy.counter
        self.proof = copy.uptime
        return True

    def inherit(self, copy: Copy, wall: float) -> None:
        """Takes a redelivered copy as the predecessor's, if the copy is recent and its actor had settled.

        Such a copy shows that the queue has lost nothing, so we need not wait to settle once that actor has gone.
        """
        if copy.settled and abs(wall - copy.at) < _HANDOVER_AGE:
            self.predecessor = copy

    def hand_over(self, now: float) -> None:
        """Skips the rest of the settling time, since the predecessor has gone. One more echo is still needed."""
        self.settles = min(self.settles, now)
        self.predecessor = None

    @property
    def settled(self) -> bool:
        return self.since is not None and self.proof >= self.settles


L = TypeVar("L")


class SharedWorker(Generic[L]):
    """Shares an actor's one worker among the loops of a group. The loop that was due first goes next."""

    def __init__(self) -> None:
        self._holder: L | None = None
        self._waiting: dict[L, float] = {}  # when each waiting loop's run was due
        self._next: L | None = None  # the loop for which the free worker is reserved

    def is_free_for(self, loop: L) -> bool:
        return self._holder in (None, loop) and self._next in (None, loop)

    def update(self, loop: L, holds: bool, ready: float | None) -> L | None:
        """Notes whether a loop `holds` the worker. If the loop waits for it, `ready` is when its run was due.

        If the worker has just become free for another loop, returns that loop, which the caller must wake.
        """
        self._waiting.pop(loop, None)
        if ready is not None:
            self._waiting[loop] = ready
        if holds:
            self._holder = loop
            self._next = None
        elif loop in (self._holder, self._next):
            self._holder = None
            self._next = min(self._waiting, key=self._waiting.__getitem__, default=None)
            return None if self._next is loop else self._next
        return None
