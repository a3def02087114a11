"""Notices the end of a transaction on a user's connection whose driver reports no commit, by looking at its state."""

import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

_SHORTEST_PAUSE = 0.002
_LONGEST_WATCH = 5.0  # after a transaction as long as this, the wait for a supervisor's poll matters little


class _Watched(NamedTuple):
    is_open: Callable[[Any], bool]  # takes the driver's connection, and does no I/O
    jobs: frozenset[str]
    since: float  # the monotonic time of the latest send


class CommitWatch:
    """The open transactions that have sent work. It keeps no connection alive. The caller must hold a lock."""

    def __init__(self) -> None:
        self._watched = weakref.WeakKeyDictionary[Any, _Watched]()

    def add(self, driver: Any, is_open: Callable[[Any], bool], jobs: frozenset[str], now: float) -> None:
        earlier = self._watched.get(driver)
        self._watched[driver] = _Watched(is_open, jobs | earlier.jobs if earlier else jobs, now)

    def look(self, now: float) -> tuple[set[str], float]:
        """Returns the jobs of the transactions that have ended, and the seconds until the next look.

        If a connection begins its next transaction between two looks, the end of the first is missed. The work is then
        found at a later look, or by a supervisor's poll.
        """
        jobs = set[str]()
        pause = math.inf
        for driver, watched in list(self._watched.items()):
            age = now - watched.since
            if age < _LONGEST_WATCH and _is_open(watched, driver):
                pause = min(pause, max(_SHORTEST_PAUSE, age / 10))
            else:
                jobs |= watched.jobs
                del self._watched[driver]
        return jobs, pause


def _is_open(watched: _Watched, driver: Any) -> bool:
    try:
        return watched.is_open(driver)
    except Exception:  # it has just been closed, or has gone back to its pool
        return False
