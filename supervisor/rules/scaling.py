"""How many actors a job should have."""

import math

from msgspec import Struct

_UP_AFTER = 1.0
_DOWN_AFTER = 10.0


class Scaler(Struct):
    least: int
    most: int
    lanes: int
    wanted: int = 0
    _backlog_since: float | None = None
    _slack_since: float | None = None

    def decide(self, now: float, backlog: int, running: int) -> int:
        """Doubles while a backlog lasts. Drops an actor once the rest would have been enough for a while."""
        self.wanted = max(self.wanted, self.least)
        if not backlog:
            self._backlog_since = None
        elif self._backlog_since is None:
            self._backlog_since = now
        elif now - self._backlog_since >= _UP_AFTER:
            self.wanted += min(self.most - self.wanted, self.wanted, math.ceil(backlog / self.lanes))
            self._backlog_since = now
        if backlog or running > (self.wanted - 1) * self.lanes:
            self._slack_since = None
        elif self._slack_since is None:
            self._slack_since = now
        elif now - self._slack_since >= _DOWN_AFTER:
            self.wanted, self._slack_since = max(self.least, self.wanted - 1), now - _DOWN_AFTER + 2
        return self.wanted
