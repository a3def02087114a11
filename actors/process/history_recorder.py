"""Makes an entry of history for each of an actor's runs, or only counts those that come too fast."""

import math
from collections.abc import Iterable
from time import monotonic, time

from actors.formats import LONGEST_ERROR, clip
from actors.protocol.history import FAILED, ROUTINE, ROUTINE_BURST, ROUTINE_RATE, Entry
from actors.protocol.history_ring import HistoryRing
from actors.run import ManagedRun

_LONGEST_ID = 500


class _JobHistory:
    def __init__(self) -> None:
        # The monotonic time from which the next routine run may be listed. It lags behind the clock by what the job has
        # saved up for a burst.
        self.next_routine = -math.inf
        self.gaps: dict[str, Entry] = {}  # by outcome: the runs that were only counted since the last heartbeat


class HistoryRecorder:
    """Call its methods on one thread at a time."""

    def __init__(self, ring: HistoryRing, jobs: Iterable[str], scope: str) -> None:
        """`jobs` are those that keep a history. `scope` is the header that `App(scope=)` names."""
        self._ring = ring
        self._jobs = {job: _JobHistory() for job in jobs}
        self._with_gaps = set[_JobHistory]()
        self._scope = scope

    def admits(self, job: str, outcome: str, duration: float | None) -> bool:
        """Decides whether a run gets an entry of its own, and counts it if it does not. Every run passes here."""
        if (history := self._jobs.get(job)) is None:
            return False
        if outcome not in ROUTINE:
            return True
        now = monotonic()
        if now >= history.next_routine:
            history.next_routine = max(history.next_routine, now - ROUTINE_BURST / ROUTINE_RATE) + 1 / ROUTINE_RATE
            return True
        if (gap := history.gaps.get(outcome)) is None:
            self._count(Entry(job, outcome, time(), duration=duration))
        else:  # the same as `_count`, but quicker
            gap.count += 1
            if duration:
                gap.duration = (gap.duration or 0) + duration
                if duration > gap.longest:
                    gap.longest = duration
        return False

    def entry_for(
        self, job: str, run: ManagedRun, outcome: str, duration: float | None, error: str, traceback: str
    ) -> Entry:
        """Describes a run that has ended. Any thread may call this at any time."""
        entry = Entry(job, outcome, time(), clip(run.id, _LONGEST_ID), run.attempt, duration, run.slot)
        entry.arguments = run.shown_arguments()
        entry.traceback = traceback
        if error:
            entry.error = clip(error, 2 * LONGEST_ERROR)
        if self._scope:
            entry.scope = run.mask.text(run.headers.get(self._scope, ""), _LONGEST_ID)
        if outcome in FAILED:
            entry.log = run.last_log_lines
        return entry

    def add(self, entry: Entry) -> None:
        if entry.job in self._jobs and not self._ring.add(entry):
            self._count(entry)

    def _count(self, entry: Entry) -> None:
        history = self._jobs[entry.job]
        if gap := history.gaps.get(entry.outcome):
            gap.absorb(entry.as_gap("rate"))
        else:
            history.gaps[entry.outcome] = entry.as_gap("rate")
            self._with_gaps.add(history)

    def flush_gaps(self) -> None:
        """Passes on the counts. Any for which the ring has no room are kept for the next call."""
        for history in list(self._with_gaps):
            for outcome, gap in list(history.gaps.items()):
                gap.at = time()
                if not self._ring.add(gap):
                    return
                del history.gaps[outcome]
            self._with_gaps.remove(history)
