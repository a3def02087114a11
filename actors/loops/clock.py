"""An interval loop's clock. It ignores jumps of the wall clock, so that setting the time changes no interval."""

from actors.durations import Now
from actors.protocol.loop_record import Record

_SMALLEST_JUMP = 1.0  # seconds. A smaller change of the wall clock against the uptime is taken for drift
_SKEW = 5.0  # seconds by which hosts' clocks may differ before a record counts as written in the future


class LoopClock:
    def __init__(self, *, steady: bool) -> None:
        self._steady = steady  # whether to ignore jumps of the wall clock. False for a cron loop
        self._boot: float | None = None
        self.offset = 0.0  # this clock's time minus the wall clock's

    def read(self, now: Now) -> float:
        """Returns the loop's time. If the wall clock has jumped, a steady clock changes `offset` to undo the jump."""
        boot = now.wall - now.uptime
        if self._steady and self._boot is not None and abs(boot - self._boot) > _SMALLEST_JUMP:
            self.offset -= boot - self._boot
        self._boot = boot
        return now.wall + self.offset

    def adopt(self, record: Record, now: Now) -> None:
        """Sets a steady clock to the offset in another actor's record, so that the loop's time goes on unbroken.

        A record that was written in the future moves this clock forward, since it would otherwise stall the loop.
        """
        if self._steady:
            self._boot = now.wall - now.uptime
            self.offset = record.offset
            if record.written > now.wall + self.offset + _SKEW:
                self.offset = record.written - now.wall
