"""The clock of an interval loop: the wall clock with its steps taken out, so that a step changes no interval."""

from actors.durations import Now
from actors.protocol.loop_record import Record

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
        """Continues from the time of the actor that wrote the record.

        A record that was written in the future moves this clock forward, since it would otherwise stall the loop.
        """
        if self._steady:
            self._boot, self.offset = now.wall - now.uptime, record.offset
            if record.written > now.wall + self.offset + _SKEW:
                self.offset = record.written - now.wall
