"""Decides which waiting runs start, wait, expire or are superseded, for a job that has a limit, a debounce or keys.

It is given a batch: some of the limit's keys, each with its first waiting runs and with all else that bears on them.
`claimer.py` loads that from the store, and stores what is decided here.
"""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from actors.durations import show
from actors.options import Debounce, Limit
from actors.store.rows import Booking, Kind, deadline

AHEAD = 0.1  # a start may be booked this far ahead, so that the time which a claim takes does not lower the rate
KEY_IS_BUSY = 1.0  # how long a run waits whose once key belongs to another run
SOON = 0.1  # how long we wait for what nobody will tell us of, such as the end of a user's transaction
LONGEST_RECHECK = 5.0
KEYS_OVERDUE = 0.5  # a run's keys are usually made well within this time


class Candidate(Struct):
    """A waiting run. Its fields are the columns that are loaded, in this order. `rows.Row` explains them."""

    limit_key: str
    place: float
    seq: int
    id: str
    kind: Kind
    due: float
    expires: float | None
    lifetime: float | None
    turn: int
    attempt: int
    has_ending: bool
    once_key: str | None
    size: int
    is_awaited: bool = False


class OtherJob(NamedTuple):
    """Another job under the same limit, with its first waiting run of a key."""

    job: str
    keyed_by: str
    place: float
    seq: int
    due: float
    check: float | None  # when that job is to look at the key
    is_schedule: bool = False


class Queue(Struct):
    """One key of the limit."""

    key: str
    ready: float  # since when it has waited for this look
    first: list[Candidate] = []  # in their order
    is_whole: bool = True  # no more runs wait than those
    last: Candidate | None = None  # only under a debounce
    running: int = 0
    last_start: float = 0  # when the latest run would have started, had all been evenly spaced
    booked: float = math.inf  # when that was stored
    held_until: float = 0  # by `hold_back`
    other_jobs: list[OtherJob] = []


class OnceKey(NamedTuple):
    state: Literal["free", "running", "done"] = "free"
    failed: float = 0  # when it last became a dead letter


# What a claim would make of a run that has been locked for it. locked: someone else, such as a user's transaction,
# holds it. no call: it is a schedule that has no slot due, or whose slot has expired.
Slot = Literal["locked", "no call", "call"]


class Batch(Struct):
    now: float
    queues: list[Queue]  # those that have waited longest come first
    has_runs_under_other_terms: bool = False  # their endings add no checks for the keys that they count against now
    running_without_keys: int = 0  # those of them whose keys have not been made again. They count against every key
    # The first place of a run whose keys have not been made yet. It might belong to any key.
    first_without_key: float = math.inf
    once_keys: Mapping[str, OnceKey] = {}
    slots: Mapping[str, Slot] = {}


class Rules(NamedTuple):
    limit: Limit | None
    debounce: Debounce | None
    lifetime: float | None  # the job's `expires=`
    has_races: bool = True  # a sandbox does one thing at a time, so there an ending never misses a send


class Start(NamedTuple):
    id: str
    at: float
    expires: float | None
    booking: Booking | None = None


class Dropped(NamedTuple):
    """A run that ends without being called."""

    run: Candidate
    why: Literal["expired", "duplicate", "superseded"]
    text: str


class Decisions(Struct):
    starts: list[Start] = []
    dropped: list[Dropped] = []
    postponed: list[str] = []  # by `KEY_IS_BUSY`
    once_keys: set[str] = set()  # those that the starts take
    last_starts: dict[str, float] = {}  # by key, where the rate has been used
    checks: dict[str, float] = {}  # each key's next look
    for_other_jobs: list[tuple[str, OtherJob]] = []  # keys at which another of the limit's jobs should look now
    to_wake: set[str] = set()


def decide(rules: Rules, batch: Batch, room: int, most_bytes: int) -> Decisions:
    """`room` is how many runs the actor can take, and `most_bytes` bounds their bodies, but for the first."""
    admission = _Admission(rules, batch, room, most_bytes)
    for queue in batch.queues:
        admission.look_at(queue)
    return admission.decisions


class _Admission:
    def __init__(self, rules: Rules, batch: Batch, room: int, most_bytes: int) -> None:
        self.decisions = Decisions()
        self._limit, self._debounce, self._lifetime, self._has_races = rules
        self._batch, self._now = batch, batch.now
        self._room, self._bytes_left = room, most_bytes
        self._share = max(1, room // max(1, sum(bool(queue.first) for queue in batch.queues)))
        self._is_ordered = bool(self._limit and self._limit.ordered)
        self._most_running = 1 if self._debounce else (self._limit and self._limit.running) or math.inf

    def look_at(self, queue: Queue) -> None:
        if not queue.first:
            return
        self._taken = 0
        self._forget_slower_rate(queue)
        dropped_before = len(self.decisions.dropped)
        if self._debounce and queue.first[0].kind != "schedule":
            self._look_at_debounced(self._debounce, queue)
        else:
            self._look_in_order(queue)
        if len(self.decisions.dropped) > dropped_before:
            for other in queue.other_jobs:
                self._tell(other, queue)

    def _forget_slower_rate(self, queue: Queue) -> None:
        """A key's last start can lie this far after its booking only if that was made under other terms."""
        if not (self._limit and self._limit.interval):
            return
        latest = min(self._now, queue.booked) + _slack(self._limit) + AHEAD
        if queue.last_start > latest:
            queue.last_start = self.decisions.last_starts[queue.key] = latest

    def _look_in_order(self, queue: Queue) -> None:
        """Once one run must wait, all behind it do. Those that would never be called are dropped all the same."""
        is_stuck = False
        for run in queue.first:
            if run.place > self._now:
                self._check_at(queue, run.place)
                return
            expires = self._deadline(run, run.due)
            if self._batch.slots.get(run.id) == "locked":
                self._check_at(queue, self._now + SOON)
                is_stuck |= self._is_ordered and run.kind != "schedule"  # a user may hold a schedule for long
            elif self._batch.slots.get(run.id) == "no call":
                self._take_without_call(queue, run)
            elif drop := self._reason_to_drop(run, expires):
                self.decisions.dropped.append(drop)
            elif is_stuck or not self._start_or_postpone(queue, run, expires):
                is_stuck = True
                if expires and not run.has_ending:
                    self._check_at(queue, max(expires, self._now) + 0.001)
        if not (queue.is_whole or is_stuck):
            self._check_at(queue, self._now)

    def _look_at_debounced(self, debounce: Debounce, queue: Queue) -> None:
        """Only the last send runs. It does not wait again if it is being retried."""
        # `queue.last` was read a moment later, so there may be sends before it that `queue.first` lacks.
        last = queue.last if queue.last and not queue.is_whole else queue.first[-1]
        start = last.due if last.turn else debounce.start(min(run.due for run in queue.first), last.due)
        if (wait := self._wait_for_others(queue, last, start)) is not None:
            self._check_at(queue, wait)
            return
        # A send that has no key yet may have this one. If it came before the start, it is the last, and may have broken
        # the pause. We do not wait for the very newest sends, since under a steady stream there are always some.
        has_paused = start == last.due + debounce.wait
        must_have_keys = max(start, self._now - KEYS_OVERDUE) if has_paused else start
        if self._batch.first_without_key < must_have_keys:
            self._check_at(queue, self._now + SOON)
            return
        # The first stays until all the others have gone, since `longest=` counts from it.
        earlier = queue.first if queue.is_whole else queue.first[1:]
        cause = f"superseded by {last.id}"
        self.decisions.dropped += [Dropped(run, "superseded", cause) for run in earlier if run.id != last.id]
        expires = self._deadline(last, start)
        if not queue.is_whole:
            self._check_at(queue, queue.ready)
        elif self._batch.slots.get(last.id) == "locked":
            self._check_at(queue, self._now + SOON)
        elif drop := self._reason_to_drop(last, expires):
            self.decisions.dropped.append(drop)
        else:
            self._start_or_postpone(queue, last, expires)

    def _deadline(self, run: Candidate, may_start: float) -> float | None:
        return None if run.kind == "schedule" else deadline(run.expires, run.lifetime or self._lifetime, may_start)

    def _reason_to_drop(self, run: Candidate, expires: float | None) -> Dropped | None:
        if run.has_ending:  # it has run, and only an actor can make its retry or its letter
            return None
        if expires and expires < self._now:
            return Dropped(run, "expired", f"it was not started, since it expired {show(self._now - expires)} ago")
        if run.once_key is None:
            return None
        key = self._batch.once_keys.get(run.once_key, OnceKey())
        if key.state == "done":
            return Dropped(run, "duplicate", f"key {run.once_key} is complete")
        if key.failed and run.kind == "spare":
            return Dropped(run, "duplicate", f"key {run.once_key} is among the dead letters")
        return None

    def _start_or_postpone(self, queue: Queue, run: Candidate, expires: float | None) -> bool:
        """Says whether the runs behind it may have their turn."""
        if (wait := self._wait_for_others(queue, run, run.due)) is not None:
            self._check_at(queue, wait)
            return False
        if not self._has_room():  # first, since its once key may be complete by the time that there is room
            self._check_at(queue, self._now if self._taken else queue.ready)
            return False
        if self._once_key_is_busy(run):
            self._check_at(queue, self._now + KEY_IS_BUSY)
            if self._is_ordered or self._debounce:
                return False
            self.decisions.postponed.append(run.id)
            return True
        at = self._now if run.has_ending else self._next_start(queue)
        if at > self._now + AHEAD or (expires and not run.has_ending and at > expires):
            self._check_at(queue, max(self._now + 0.001, at - AHEAD / 2))
            return False
        booking = None if run.has_ending else self._book(queue, at)
        self._take(run, Start(run.id, at, expires, booking))
        queue.running += 1
        if run.once_key is not None and not run.has_ending:
            self.decisions.once_keys.add(run.once_key)
        return True

    def _wait_for_others(self, queue: Queue, run: Candidate, due: float) -> float | None:
        """When to look again, if its time has not come or other runs are in its way."""
        now = self._now
        if due > now:
            return due
        if (self._is_ordered or self._debounce) and run.place >= self._batch.first_without_key:
            return now + SOON
        older = [other for other in queue.other_jobs if (other.place, other.seq) < (run.place, run.seq)]
        if older and self._is_ordered:
            # Only the job that is next is told. Two that both wait for it would tell one another without end.
            first = min(older, key=lambda other: (other.place, other.seq))
            self._tell(first, queue)
            if first.is_schedule:  # it can be removed, or be given another key, and nobody would tell us
                return now + 10 * SOON
            return max(first.due, self._recheck(run))
        if queue.running + self._batch.running_without_keys >= self._most_running:
            return now + SOON if self._batch.running_without_keys else self._recheck(run)
        # If another job has an older run, let it go first. Otherwise one job could keep the place for ever. A job that
        # has not taken its turn within a moment is busy or paused, and loses it.
        if waiting := [other.job for other in older if other.check is not None and now - SOON <= other.check <= now]:
            self.decisions.to_wake.update(waiting)
            return now + SOON / 10
        return None

    def _tell(self, other: OtherJob, queue: Queue) -> None:
        """Has that job look at the key now, unless it is due to already."""
        if other.check is None or other.check > self._now:
            self.decisions.for_other_jobs.append((queue.key, other))
            self.decisions.to_wake.add(other.job)

    def _recheck(self, run: Candidate) -> float:
        """The ending of the run in its way adds a check. This one is in case that ending did not see a new send."""
        if not self._has_races:
            return math.inf
        longest = 5 * SOON if self._batch.has_runs_under_other_terms else LONGEST_RECHECK
        return self._now + min(max(SOON, self._now - run.place), longest)

    def _once_key_is_busy(self, run: Candidate) -> bool:
        if run.once_key is None or run.has_ending:
            return False
        is_running = self._batch.once_keys.get(run.once_key, OnceKey()).state == "running"
        return is_running or run.once_key in self.decisions.once_keys

    def _has_room(self) -> bool:
        return self._room > 0 and self._bytes_left > 0 and self._taken < self._share

    def _next_start(self, queue: Queue) -> float:
        earliest = max(self._now, queue.held_until)
        if not (self._limit and self._limit.interval):
            return earliest
        return max(earliest, queue.last_start + self._limit.interval - _slack(self._limit))

    def _book(self, queue: Queue, at: float) -> Booking | None:
        if not (self._limit and self._limit.interval):
            return None
        before = queue.last_start
        queue.last_start = self.decisions.last_starts[queue.key] = max(before + self._limit.interval, at)
        return Booking(queue.key, before, queue.last_start)

    def _take_without_call(self, queue: Queue, run: Candidate) -> None:
        """The actor only plans the schedule's next slot, so it needs no place and no start."""
        if self._room > 0 and self._bytes_left > 0:
            self._take(run, Start(run.id, self._now, None))
        else:
            self._check_at(queue, queue.ready)

    def _take(self, run: Candidate, start: Start) -> None:
        self.decisions.starts.append(start)
        self._room -= 1
        self._bytes_left -= run.size
        self._taken += 1

    def _check_at(self, queue: Queue, time: float) -> None:
        if time < self.decisions.checks.get(queue.key, math.inf):
            self.decisions.checks[queue.key] = time


def _slack(limit: Limit) -> float:
    """How far ahead of an even spacing a burst may be."""
    return (limit.burst - 1) * limit.interval
