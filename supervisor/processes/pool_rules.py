"""How many actors a pool should have, and how soon a dead one is replaced."""

import math
from dataclasses import dataclass

LONGEST_WAIT = 30.0
_AFTER_A_BAD_RUN = 0.1


@dataclass
class Backoff:
    """The wait before a dead process is replaced, which doubles while it keeps dying soon after its start."""

    steady: float = 5.0  # a process that has been ready for this many seconds resets the count of deaths
    first: float = 0.25  # the wait after a second death; it doubles from there
    streak: int = 0  # deaths in a row, each soon after the start
    not_before: float = 0
    cause: str = ""

    def died(self, now: float, ready_for: float, cause: str, *, of_a_run: bool) -> float:
        """Records a death, and returns the seconds to wait before the next start.

        The wait is short if a run killed the actor (`of_a_run`). That run already waits between its own retries, and
        must not hold up other work.
        """
        if of_a_run:
            self.streak = 0
            wait = _AFTER_A_BAD_RUN
        else:
            self.streak = 1 if ready_for >= self.steady else self.streak + 1
            wait = 0 if self.streak == 1 else self.first * 2.0 ** min(self.streak - 2, 10)
        wait = min(wait, LONGEST_WAIT)
        self.not_before = now + wait
        self.cause = cause
        return wait

    def forget(self) -> None:
        self.streak = 0
        self.cause = ""

    def note_alive(self, ready_for: float) -> None:
        if ready_for >= self.steady:
            self.streak = 0

    @property
    def crash_loop(self) -> bool:
        return self.streak >= 3


_UP_AFTER = 1.0  # seconds of backlog before actors are added
_DOWN_AFTER = 10.0  # seconds for which a pool must have had an actor too many before one is retired
_DOWN_AGAIN_AFTER = 2.0  # seconds between further retirements, while the pool still has too many


@dataclass
class Scaler:
    """How many actors a pool wants, from `least` to `most`."""

    least: int
    most: int
    concurrency: int
    wanted: int = 0
    _backlog_since: float | None = None
    _slack_since: float | None = None

    def decide(self, now: float, backlog: int, running: int) -> int:
        """Returns how many actors the pool should have.

        While messages are waiting, the number grows each second, at most doubling. It drops by one when the other
        actors would have been enough for a while.
        """
        self.wanted = max(self.wanted, self.least)
        if not backlog:
            self._backlog_since = None
        elif self._backlog_since is None:
            self._backlog_since = now
        elif now - self._backlog_since >= _UP_AFTER:
            self.wanted += min(self.most - self.wanted, self.wanted, math.ceil(backlog / self.concurrency))
            self._backlog_since = now
        if backlog or running > (self.wanted - 1) * self.concurrency:
            self._slack_since = None
        elif self._slack_since is None:
            self._slack_since = now
        elif now - self._slack_since >= _DOWN_AFTER:
            self.wanted = max(self.least, self.wanted - 1)
            self._slack_since = now - _DOWN_AFTER + _DOWN_AGAIN_AFTER
        return self.wanted
