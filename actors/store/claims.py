"""The keys that one actor holds in the store: claiming them, renewing them and letting them go."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Protocol

import tenacity

from actors.broker.messages import DeadLetter, digest
from actors.errors import StoreUnavailable
from actors.process.linux import uptime
from actors.protocol.exit_reports import ExitReports
from actors.retry import Outcome
from actors.store import keys
from actors.store.keys import Claim, Watch
from actors.store.store import Store

POSTPONED = Outcome("postponed", wait=1)
LINE = ""  # the key under which a spare line holds its own lease
_LINGER = 5.0  # after a key's last use, for how long more work is expected


class LeaseTimer(Protocol):
    """What `Claims` needs of the actor's lease timer, so that a test can stand in for it."""

    def set(self, lease: object, ends: float | None) -> None: ...


class Claims:
    def __init__(
        self,
        store: Store,
        me: str,
        exit_reports: ExitReports,
        lease_timer: LeaseTimer,
        now: Callable[[], float] = time.time,
        uptime: Callable[[], float] = uptime,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.store, self.problem = store, ""
        self.nudge = threading.Event()  # wakes the `StoreKeeper`, which renews claims
        self.on_letter: Callable[[], None] = lambda: None  # a dead letter has been put in the outbox
        self._me = me
        self._exit_reports = exit_reports
        self._lease_timer = lease_timer
        self._now = now
        self._uptime = uptime
        self._sleep, self._lock = sleep, threading.Lock()
        self._claimed: dict[tuple[str, str], bool] = {}  # False while it is being claimed or let go
        self._has_failed = False
        self._last_used = -math.inf
        self._keys, self._lines = Watch(keys.LEASE), Watch(keys.LINE_LEASE)

    def claim(self, job: str, key: str, *, skip_failed: bool = False) -> Outcome | None:
        """None if the key is ours now, or else the outcome of the run that wanted it."""
        with self._lock:
            if (job, key) in self._claimed:
                return POSTPONED
            self._claimed[job, key] = False
        asked = self._last_used = self._uptime()
        try:
            refusal = self._take(job, key, asked, skip_failed)
        except StoreUnavailable:
            self.note_failure()
            refusal = POSTPONED
        with self._lock:
            if refusal:
                del self._claimed[job, key]
            else:
                self._claimed[job, key] = True
                self._extend(job, key, asked)
        return refusal

    def _take(self, job: str, key: str, asked: float, skip_failed: bool) -> Outcome | None:
        if not (ours := self.store.claim(job, key, self._me, self._now())):
            if not (theirs := self.store.look(job, [key]).get(key)):
                return POSTPONED
            if theirs.state == "done":
                return Outcome("duplicate", f"key {key} is complete")
            if (exit_report := self._exit_reports.of_actor(theirs.owner)) and digest(job, key) in exit_report.blames:
                self.store.complete(job, key, self._now())  # the handler returned just before its actor died
                return Outcome("duplicate", f"key {key} is complete")
            if not self._is_abandoned(job, key, theirs, asked):
                return POSTPONED
            if not (ours := self.store.claim(job, key, self._me, self._now(), lapsed=theirs)):
                return POSTPONED
        if skip_failed and ours.failed:
            self.store.free(job, key, self._me)
            return Outcome("duplicate", f"key {key} is among the dead letters")
        return None

    def _is_abandoned(self, job: str, key: str, claim: Claim, asked: float) -> bool:
        if claim.owner == self._me or self._exit_reports.of_actor(claim.owner):
            return True
        with self._lock:
            return (self._lines if key == LINE else self._keys).has_lapsed((job, key), claim, asked, self._uptime())

    def _extend(self, job: str, key: str, asked: float) -> None:
        if key != LINE:
            self._lease_timer.set((job, key), asked + keys.LEASE)

    def note_use(self) -> None:
        """Keeps the connection open for a while."""
        self._last_used = self._uptime()

    def holds(self, job: str, key: str) -> bool:
        return self._claimed.get((job, key), False)

    @property
    def in_use(self) -> bool:
        """Whether a key is held, or was wanted a moment ago."""
        return bool(self._claimed) or self._uptime() < self._last_used + _LINGER

    def renew(self) -> None:
        by_job = defaultdict[str, list[str]](list)
        with self._lock:
            for (job, key), taken in self._claimed.items():
                if taken:
                    by_job[job].append(key)
        for job, wanted in by_job.items():
            asked = self._uptime()
            renewed = self.store.renew(job, wanted, self._me)
            with self._lock:
                for key in wanted:
                    if key in renewed and self.holds(job, key):
                        self._extend(job, key, asked)
                    elif key == LINE and self.holds(job, key):
                        del self._claimed[job, key]

    def give_up(self, job: str, key: str, letter: DeadLetter, since: float) -> None:
        self._stop_lease_timer(job, key)
        self.keep_trying(lambda: self.store.give_up(job, key, letter, since))
        self.on_letter()

    def let_go(self, job: str, key: str, *, completed: bool) -> None:
        self._stop_lease_timer(job, key)
        if completed:
            self.keep_trying(lambda: self.store.complete(job, key, self._now()))
        else:
            self.keep_trying(lambda: self.store.free(job, key, self._me))
        with self._lock:
            self._last_used = self._uptime()
            del self._claimed[job, key]

    def _stop_lease_timer(self, job: str, key: str) -> None:
        with self._lock:
            self._claimed[job, key] = False
            self._lease_timer.set((job, key), None)

    def keep_trying(self, write: Callable[[], object]) -> None:
        """Retries a write for as long as the store is unavailable, so that a run's result is not lost."""
        try:
            write()
        except StoreUnavailable:  # only now, since making a `Retrying` takes longer than most writes
            self.note_failure()
            retry = tenacity.retry_if_exception_type(StoreUnavailable)
            pause = tenacity.wait_fixed(0.5)
            tenacity.Retrying(self._sleep, retry=retry, wait=pause, after=lambda _: self.note_failure())(write)

    def note_failure(self) -> None:
        """Has the `StoreKeeper` check whether the store still works."""
        self._has_failed = True
        self.nudge.set()

    def take_failure(self) -> bool:
        failed, self._has_failed = self._has_failed, False
        return failed
