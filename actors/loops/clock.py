"""The time that an interval loop keeps: the wall clock, less its steps."""

from actors.durations import Now
from actors.loops.record import Record

_STEP = 1.0
_SKEW = 5.0  # hosts' clocks may differ by this much and still be believed


class LoopClock:
    def __init__(self, *, steady: bool) -> None:
        self._steady = steady  # a calendar loop follows the wall clock wherever it goes
        self._boot: float | None = None
        self.offset = 0.0

    def read(self, now: Now) -> float:
        boot = now.wall - now.uptime
        if self._steady and self._boot is not None and abs(boot - self._boot) > _STEP:
            self.offset -= boot - self._boot
        self._boot = boot
        return now.wall + self.offset

    def adopt(self, record: Record, now: Now) -> None:
        """Goes on from another actor's time. What was written in the future would otherwise stall the loop."""
        if self._steady:
            self._boot, self.offset = now.wall - now.uptime, record.offset
            if record.written > now.wall + self.offset + _SKEW:
                self.offset = record.written - now.wall
