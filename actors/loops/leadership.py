"""When an actor may run a loop: whether it leads among the hosts, and whose turn it is within a group."""

import math
from typing import Generic, TypeVar

from msgspec import Struct

from actors.protocol.loop_record import Copy

SETTLE = 3.0
COPY_EVERY = 5.0
_HANDOVER_AGE = 30.0  # an older copy may come from a broker that was put back from a snapshot


class Leadership(Struct):
    """Whether this actor's echoes prove that it is the loop's active actor (loop rules 5 and 7).

    It covers one subscription. All times are uptimes.
    """

    seen: int  # the counter of our last echo; what we sent before this subscription proves nothing
    since: float | None = None  # when the unbroken echoes began
    proof: float = -math.inf  # when the last echo was sent
    settles: float = math.inf  # an echo of a copy that was sent at or after this time allows the actor to act
    predecessor: Copy | None = None
    takeover: int | None = None  # the counter of the copy with which the actor took the record over (rule 14)

    def echo(self, copy: Copy, now: float) -> bool:
        """Notes the echo of one of our own copies. Returns False if it is an old one."""
        if copy.counter <= self.seen:
            return False
        if self.since is not None and copy.counter != self.seen + 1:
            # Another actor got the ones between.
            self.since, self.settles, self.predecessor, self.takeover = None, math.inf, None, None
        if self.since is None:
            self.since, self.settles = now, min(self.settles, now + SETTLE)
        self.seen, self.proof = copy.counter, copy.uptime
        return True

    def inherit(self, copy: Copy, wall: float) -> None:
        """Notes the copy that the last active actor held. If that one had settled, the queue has lost nothing."""
        if copy.settled and abs(wall - copy.at) < _HANDOVER_AGE:
            self.predecessor = copy

    def hand_over(self, now: float) -> None:
        """The predecessor has gone, so one echo that is sent from now on is enough."""
        self.settles, self.predecessor = min(self.settles, now), None

    @property
    def settled(self) -> bool:
        return self.since is not None and self.proof >= self.settles


L = TypeVar("L")


class SharedWorker(Generic[L]):
    """Shares an actor's one worker among the loops of a group. The loop that was due first goes next."""

    def __init__(self) -> None:
        self._holder: L | None = None
        self._waiting: dict[L, float] = {}
        self._next: L | None = None

    def is_free_for(self, loop: L) -> bool:
        return self._holder in (None, loop) and self._next in (None, loop)

    def update(self, loop: L, holds: bool, ready: float | None) -> L | None:
        """Notes whether a loop holds the worker or waits for it. Returns the loop whose turn has just come, if any."""
        self._waiting.pop(loop, None)
        if ready is not None:
            self._waiting[loop] = ready
        if holds:
            self._holder, self._next = loop, None
        elif loop in (self._holder, self._next):
            self._holder, self._next = None, min(self._waiting, key=self._waiting.__getitem__, default=None)
            return None if self._next is loop else self._next
        return None
