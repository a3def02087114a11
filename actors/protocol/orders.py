"""What operators ask of a job: pause, resume, trigger and reset."""

from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec.structs import replace

from actors.formats import Count

Order = Literal["pause", "resume", "trigger", "reset"]


class Orders(msgspec.Struct, frozen=True, omit_defaults=True):
    """What operators have asked of a job.

    Each order is kept as a stamp: its time in milliseconds, raised above every known stamp. So the latest order wins,
    even if clocks disagree.
    """

    switch: Count = 0  # the stamp of the last pause or resume
    paused: bool = False
    trigger: Count = 0
    reset: Count = 0

    def then(self, order: Order, now: float) -> "Orders":
        """These orders, with one more added."""
        stamp = max(int(now * 1000), self.switch + 1, self.trigger + 1, self.reset + 1)
        if order in ("pause", "resume"):
            return replace(self, switch=stamp, paused=order == "pause")
        return replace(self, **{order: stamp})

    def with_trigger_from(self, asked: float) -> "Orders":
        """Adds a trigger that every host was asked for. Another host's orders may have brought it here already."""
        return self if self.trigger == int(asked * 1000) else self.then("trigger", asked)

    def merge(self, other: "Orders") -> "Orders":
        """Combines two hosts' orders, keeping the latest of each kind."""
        switch, paused = max((self.switch, self.paused), (other.switch, other.paused))
        return Orders(switch, paused, max(self.trigger, other.trigger), max(self.reset, other.reset))


def covers(newer: Mapping[str, Orders], older: Mapping[str, Orders]) -> bool:
    """Whether `newer` already includes all of `older`. Both are by job."""
    return all(job in newer and newer[job].merge(each) == newer[job] for job, each in older.items())
