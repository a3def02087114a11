"""Whether an actor may act for a loop: the echoes, the settling time and the quick handover."""

import math

from msgspec import Struct

from actors.rules.records import Copy

SETTLE = 3.0
BEAT = 5.0
_HANDOVER_AGE = 30.0  # an older copy may come from a broker that was put back from a snapshot


class Standing(Struct):
    """What one subscription has proved. All times are uptimes."""

    seen: int  # the counter of our last echo; what we sent before this subscription proves nothing
    since: float | None = None  # when the unbroken echoes began
    proof: float = -math.inf  # when the last echo was sent
    settles: float = math.inf
    predecessor: Copy | None = None

    def echo(self, copy: Copy, now: float) -> bool:
        """Notes one of our own copies, and says whether it is news."""
        if copy.counter <= self.seen:
            return False
        if self.since is not None and copy.counter != self.seen + 1:
            self.since, self.settles, self.predecessor = None, math.inf, None  # another actor got the ones between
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
