"""Counts an actor's runs, and makes entries of them for the log and for history."""

import logging
import threading
import time
from bisect import bisect_left
from collections import defaultdict

from actors.durations import show
from actors.formats import LONGEST_LINE, LONGEST_TRACEBACK, clip
from actors.linux import uptime
from actors.process.history_recorder import HistoryRecorder
from actors.process.log_forwarder import filtered
from actors.process.supervisor_pipe import BATCHING, NO_HURRY, ROUTINE, SupervisorPipe
from actors.protocol.actor_messages import BUCKETS, Counters, LogEntry
from actors.protocol.history import Entry
from actors.retry import NextStep, Outcome
from actors.run import ManagedRun

# Every run that goes well is counted, but log entries for them are limited to these rates, to keep quick tasks quick.
_BURST = 1000
_RATE = 20  # entries a second
_FOLLOWED_RATE = 5000  # entries a second, while someone follows the log
_LEVELS = {
    "retried": logging.WARNING,
    "dead": logging.ERROR,
    "stopped": logging.WARNING,
    "expired": logging.WARNING,
    "cancelled": logging.INFO,
    "interrupted": logging.INFO,
}


class Reporter:
    """Counts runs for the next heartbeat, and logs them. Any thread may call its methods."""

    def __init__(self, supervisor: SupervisorPipe, history: HistoryRecorder) -> None:
        self._history = history
        self._supervisor = supervisor
        self._lock = threading.RLock()
        self._counters = defaultdict[str, Counters](Counters)
        self._allowance = float(_BURST)  # how many more entries may be logged for runs that go well
        self._earned_at = uptime()
        supervisor.take_counters = self._take_counters

    def _take_counters(self) -> dict[str, Counters]:
        """Returns the counters for a heartbeat, and resets them. It also tops up the allowance of log entries."""
        with self._lock:
            counters = self._counters
            self._counters = defaultdict(Counters)
            self._history.flush_gaps()
        now = uptime()
        rate = _FOLLOWED_RATE if self._supervisor.followed else _RATE
        self._allowance = min(_BURST, self._allowance + (now - self._earned_at) * rate)
        self._earned_at = now
        return counters

    def started(self, job: str, run: ManagedRun, late: float | None) -> None:
        """Reports a run's start. `late` is how many seconds after its due time that was, if it had one."""
        if late is not None:
            with self._lock:
                lateness = self._counters[job].lateness
                lateness.counts[bisect_left(BUCKETS, late)] += 1
                lateness.total += max(0, late)
        if self._allowance >= 2:  # leaves enough to log its ending too
            self._allowance -= 1
            entry = LogEntry("started", job, level=logging.DEBUG, id=run.id, attempt=run.attempt)
            self._supervisor.say(entry, BATCHING if self._supervisor.followed else NO_HURRY)

    def concluded(
        self,
        job: str,
        run: ManagedRun,
        outcome: Outcome,
        then: NextStep,
        duration: float | None,
        level: int = logging.DEBUG,
    ) -> None:
        """Counts and logs a run's ending. `level` is the log level to use if the run went well."""
        kind = then.kind
        if kind == "postponed":
            return
        if run.has_records_to_settle(kind):
            self._supervisor.settle(run.name, run.id)
        with self._lock:
            counters = self._counters[job]
            counters.counts[kind] = counters.counts.get(kind, 0) + 1
            if kind != "duplicate":
                counters.last = kind
                counters.duration = duration
            if duration is not None:
                counters.durations.counts[bisect_left(BUCKETS, duration)] += 1
                counters.durations.total += duration
            if kind == "succeeded":
                counters.success = time.time()
            is_listed = self._history.admits(job, kind, duration)
        delay = BATCHING
        is_logged = True
        if kind not in _LEVELS and level < logging.INFO:
            delay = BATCHING if self._supervisor.followed else ROUTINE
            is_logged = self._allowance >= 1
            self._allowance -= is_logged
        if not (is_logged or is_listed):
            self._supervisor.send_within(delay)
            return
        level = _LEVELS.get(kind, level)
        text = outcome.text
        trace = outcome.traceback
        if text or trace:
            if not trace:  # an error was masked as it was described, but our own words may quote the run's key
                text = run.mask.text(text)
            text = clip(filtered(text, level), LONGEST_LINE)
            trace = clip(filtered(trace, level), LONGEST_TRACEBACK)
        if kind == "expired" and outcome.kind != "expired":
            text = f"{text}{'; ' if text else ''}it expires before it could run again"
        if kind == "interrupted":
            text = f"{text}, and runs again"
        elif then.wait is not None and kind != "suspended":
            text = f"{text}{'; ' if text else ''}attempt {then.attempt} in {show(then.wait)}"
        if is_listed:
            entry = self._history.entry_for(job, run, kind, duration, text, trace)
            with self._lock:
                self._history.add(entry)
        if is_logged:
            self._supervisor.say(LogEntry(kind, job, text, level, run.id, run.attempt, duration, trace), delay)
        else:
            self._supervisor.send_within(delay)

    def missed(self, job: str, slots: int, first: float, text: str, id: str = "") -> None:
        """Counts slots that will not run. `first` is the time of the earliest, and `id` names their schedule."""
        with self._lock:
            self._history.add(Entry(job, "missed", time.time(), id, slot=first, count=slots, error=text))
        self.count(job, "dropped", slots)

    def count(self, job: str, what: str, count: int = 1) -> None:
        with self._lock:
            counts = self._counters[job].counts
            counts[what] = counts.get(what, 0) + count
        self._supervisor.send_within()
