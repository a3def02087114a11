"""Decides when the main loop wakes, and when it compares the actors that run with those that should.

The loop wakes whenever something arrives, and otherwise at each tick. A tick checks on the actors, which is cheap.
Reconciling costs more, so a host on which nothing is changing ticks slowly, and reconciles only every few ticks.
"""

import math

FAST_TICK = 0.1
SLOW_TICK = 1.0
_RECONCILE_WHEN_STEADY = 4.0
_PAUSE = SLOW_TICK + 1  # a longer gap between two ticks means that this process was not running


class Timing:
    """All times are uptimes."""

    def __init__(self, now: float) -> None:
        self.last_tick = now
        self._interval = FAST_TICK
        self._is_urgent = True
        self._reconcile_at = 0.0

    def reconcile_now(self) -> None:
        """Has the main loop reconcile without waiting for the next tick, as after an actor's death."""
        self._is_urgent = True

    def reconcile_at_next_tick(self) -> None:
        self._reconcile_at = -math.inf

    def next_tick(self, longest_wait: float, next_reseed: float) -> float:
        """When the next tick is due.

        It comes early if a loop job needs a new timer at `next_reseed`, but at least `FAST_TICK` after the last tick.
        """
        regular = self.last_tick + min(self._interval, longest_wait)
        return min(regular, max(self.last_tick + FAST_TICK, next_reseed))

    def wait(self, now: float, deadline: float, *, is_polling: bool) -> float:
        """How many seconds the main loop may sleep.

        Pass `is_polling` while it awaits something that will not wake it.
        """
        if self._is_urgent:
            return 0
        return min(0.01 if is_polling else SLOW_TICK, deadline - now)

    def was_paused(self, now: float) -> bool:
        """Whether the supervisor was frozen or starved since the last tick, and so could not hear its actors."""
        return now > self.last_tick + _PAUSE

    def must_reconcile(self, now: float, *, has_ticked: bool) -> bool:
        return self._is_urgent or (has_ticked and now >= self._reconcile_at)

    def begin_reconciling(self) -> None:
        """Clears the request to reconcile. Call it before reconciling, so that a request made meanwhile is not lost."""
        self._is_urgent = False

    def end_reconciling(self, now: float, *, is_steady: bool, deadline: float) -> None:
        """Schedules the next tick and the next reconciling.

        Both come less often if the host `is_steady`: nothing starts, stops, scales or waits. A steady host still
        reconciles at the first tick after `deadline`.
        """
        self._interval = SLOW_TICK if is_steady else FAST_TICK
        self._reconcile_at = min(now + _RECONCILE_WHEN_STEADY, deadline) if is_steady else now
