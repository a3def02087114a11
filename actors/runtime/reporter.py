"""Gathers what an actor has to tell its supervisor, and sends it as heartbeats over the pipe."""

import logging
import os
import select
import signal
import threading
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable

from actors.declare.context import Run
from actors.io.linux import uptime
from actors.io.pipe import Bell, Pipe
from actors.rules.durations import show
from actors.rules.heartbeats import BUCKETS, Beat, Briefing, Event, Pulse, Tally
from actors.rules.retry import Outcome, Sequel
from actors.rules.verdicts import Verdict

_BATCHING = 0.02
_MOST_EVENTS = 10_000  # that wait for a supervisor which does not read
# Runs that go well are all counted, but are events only at these rates, so that quick tasks stay quick.
_BURST, _RATE, _FOLLOWED_RATE = 1000, 20, 5000
_LEVELS = {"retried": logging.WARNING, "dead": logging.ERROR, "stopped": logging.WARNING}


class Reporter:
    def __init__(self, pipe: Pipe[Briefing], crew: str) -> None:
        self.crew, self.bell = crew, Bell()
        self.ready = self.leaving = self.followed = False
        self.store = ""
        self._pipe = pipe
        self._lock, self._sending = threading.RLock(), threading.Lock()
        self._rung = False
        self._allowance = float(_BURST)
        self._unsaid = 0
        self._pulses: dict[str, Pulse] = {}
        self._tallies = defaultdict[str, Tally](Tally)
        self._events: list[Event] = []
        self._verdicts: list[Verdict] = []

    def started(self, job: str, run: Run, late: float | None) -> None:
        if late is not None:
            with self._lock:
                lateness = self._tallies[job].lateness
                lateness.counts[bisect_left(BUCKETS, late)] += 1
                lateness.total += max(0, late)
        if self._allowance >= 2:
            self._allowance -= 1
            self.say(Event("started", job, level=logging.DEBUG, id=run.id, attempt=run.attempt), urgent=self.followed)

    def concluded(
        self, job: str, run: Run, outcome: Outcome, then: Sequel, duration: float | None, level: int = logging.DEBUG
    ) -> None:
        """`level` is that of a run that went well."""
        kind = then.kind
        if kind == "postponed":
            return
        with self._lock:
            tally = self._tallies[job]
            tally.counts[kind] = tally.counts.get(kind, 0) + 1
            if kind != "duplicate":
                tally.last, tally.duration = kind, duration
            if duration is not None:
                tally.durations.counts[bisect_left(BUCKETS, duration)] += 1
                tally.durations.total += duration
            if kind == "succeeded":
                tally.success = time.time()
        if kind not in _LEVELS and level < logging.INFO:
            if self._allowance < 1:
                return
            self._allowance -= 1
        text = outcome.text
        if then.wait is not None:
            text = f"{text}{'; ' if text else ''}attempt {then.attempt} in {show(then.wait)}"
        self.say(Event(kind, job, text, _LEVELS.get(kind, level), run.id, run.attempt, duration, outcome.traceback))

    def count(self, job: str, what: str, count: int = 1) -> None:
        with self._lock:
            counts = self._tallies[job].counts
            counts[what] = counts.get(what, 0) + count

    def say(self, event: Event, *, urgent: bool = True) -> None:
        event.at = time.time()
        with self._lock:
            if len(self._events) < _MOST_EVENTS:
                self._events.append(event)
            else:
                self._unsaid += 1
        if urgent:
            self.hurry()

    def pulse(self, pulse: Pulse) -> None:
        with self._lock:
            self._pulses[pulse.job] = pulse
        self.hurry()

    def verdict(self, verdict: Verdict) -> None:
        with self._lock:
            self._verdicts.append(verdict)
        self.hurry()

    def hurry(self) -> None:
        if not self._rung:
            self._rung = True
            self.bell.ring()

    def run(self, on_briefing: Callable[[Briefing], None], on_signal: Callable[[], None]) -> None:
        """The thread that keeps the pipe. It needs only the GIL, so it tells a busy actor from a frozen one."""
        last = 0.0
        while True:
            wait = last + self._pause - uptime()
            select.select(
                [self._pipe.fileno(), self.bell.fileno()], [], [], min(0.1 if self._pipe.unsent else 1, max(0, wait))
            )
            for number in self.bell.signals():
                if number in (signal.SIGTERM, signal.SIGINT):
                    on_signal()
            for briefing in self._pipe.receive():
                self.followed = self.followed if briefing.followed is None else briefing.followed
                on_briefing(briefing)
            if self._pipe.closed:
                os.killpg(0, signal.SIGKILL)  # on Linux the kernel has done this already
            if (now := uptime()) >= last + self._pause:
                earned = (now - last) * (_FOLLOWED_RATE if self.followed else _RATE)
                self._allowance, last = min(_BURST, self._allowance + earned), now
                self.flush()

    @property
    def _pause(self) -> float:
        return _BATCHING if self._rung or self._allowance < 2 else 1

    def flush(self) -> None:
        with self._sending:
            self._pipe.flush()
            if self._pipe.unsent:
                return
            with self._lock:
                self._rung = False
                if self._unsaid:
                    text = f"{self._unsaid:,} lines came too fast to be logged"
                    self._events.append(Event("log", self.crew, text, logging.WARNING, at=time.time()))
                pulses, tallies = list(self._pulses.values()), dict(self._tallies)
                beat = Beat(self.ready, self.leaving, self.store, pulses, tallies, self._events, self._verdicts)
                self._pulses, self._tallies, self._events, self._verdicts = {}, defaultdict(Tally), [], []
                self._unsaid = 0
            self._pipe.send(beat)

    def say_goodbye(self) -> None:
        deadline = uptime() + 1
        for _ in range(2):  # what was stuck, then what is new
            self.flush()
            while self._pipe.unsent and select.select([], [self._pipe], [], max(0, deadline - uptime()))[1]:
                with self._sending:
                    self._pipe.flush()
