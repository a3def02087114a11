"""Decides which loops have lost their timer (loop rule 9 in docs/explanation/protocol.md)."""

import math

from msgspec import Struct

from actors.loops.leadership import COPY_EVERY
from actors.protocol.actor_messages import JobState

OVERDUE = 1.0
_FOR_ANOTHER_HOST = 1.5  # extra seconds to wait for a loop on another host, so that its own supervisor goes first
_AGAIN = 2.0  # seconds before a timer that is still missing is replaced again
_STALE = 2 * COPY_EVERY + 1  # a loop whose actor has been silent for this long is not reseeded


class _Wait(Struct):
    """A loop that waits for its timer."""

    actor: str
    timer: float  # the due time that the timer carries. The other times are uptimes
    due: float
    heard: float
    not_before: float  # the earliest time for a reseed


class Reseeder:
    def __init__(self) -> None:
        self._waits: dict[str, _Wait] = {}
        self.next = math.inf  # no loop needs reseeding before this uptime

    def hear(self, job_state: JobState, now: float, *, own: bool) -> None:
        known = self._waits.get(job_state.job)
        if job_state.awaited is None or job_state.next_run is None:
            if known and (job_state.active or known.actor == job_state.actor):
                del self._waits[job_state.job]
            return
        due = now + job_state.next_run
        not_before = due + OVERDUE + (0 if own else _FOR_ANOTHER_HOST)
        if known and known.timer == job_state.awaited and job_state.next_run < 0:
            # The same timer is still overdue. Hearing that again must not bring the next reseed forward.
            not_before = max(not_before, min(known.not_before, now + _AGAIN))
        self._waits[job_state.job] = _Wait(job_state.actor, job_state.awaited, due, now, not_before)
        self.next = min(self.next, not_before)

    def take_lost(self, now: float) -> list[tuple[str, float, float]]:
        """Returns the loops that need a new timer now, as (name, the timer's due time, seconds overdue).

        A returned loop is not returned again for `_AGAIN` seconds.
        """
        found = []
        for job, wait in self._waits.items():
            if wait.not_before <= now < wait.heard + _STALE:
                wait.not_before = now + _AGAIN
                found.append((job, wait.timer, now - wait.due))
        self.next = min((wait.not_before for wait in self._waits.values() if wait.not_before > now), default=math.inf)
        return found

    def forget(self, actor: str) -> None:
        self._waits = {job: wait for job, wait in self._waits.items() if wait.actor != actor}
