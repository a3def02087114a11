"""Decides which waiting runs start, wait, expire or are superseded, for a job that has a limit, a debounce or keys.

The input is a `Batch`: some of the limit's keys, each with its first waiting runs and the state of its limit.
`claimer.py` loads the batch from the store, and stores the `Decisions`. A "check" is a stored time at which a key must
be looked at again: see `actors/store/tables/checks.py`.
"""

import math
from collections.abc import Mapping, Set
from typing import Literal, NamedTuple

from msgspec import Struct

from actors.durations import show
from actors.options import Debounce, Limit
from actors.store.rows import Booking, Kind, deadline

# Under a rate limit, a run may be claimed this many seconds before its start time. Otherwise the time that each claim
# takes would lower the rate.
AHEAD = 0.1
KEY_IS_BUSY = 1.0  # how long a run is postponed if another run holds its once key
SOON = 0.1  # how often we poll for changes that send no wake-up, such as the end of a user's transaction
LONGEST_RECHECK = 5.0  # the longest wait between two looks at a key that other runs block
_JUST_AFTER = 0.001  # puts a check strictly after a moment, so that the check is not due at once
KEYS_OVERDUE = 0.5  # seconds within which an actor has usually computed a new run's keys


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
    # An actor has claimed it to make its keys, and has not given it back. It has our keys if that deploy was undone.
    is_held: bool = False


class OtherJob(NamedTuple):
    """Another job under the same limit, with its first waiting run of a key."""

    job: str
    keyed_by: str
    place: float
    seq: int
    due: float
    check: float | None  # when that job will next try to start a run of this key, or None if it has no plan to
    is_schedule: bool = False


class Queue(Struct):
    """One key of the limit, with the job's runs that wait under that key."""

    key: str
    # When the key became due for a look. Keys are served in this order, so reusing this time keeps the key's turn.
    ready: float
    first: list[Candidate] = []  # the first waiting runs, in order
    is_whole: bool = True  # whether `first` has all the waiting runs
    last: Candidate | None = None  # the newest waiting run, which is loaded only under a debounce
    running: int = 0  # how many runs of this key are under way, in all of the limit's jobs
    last_start: float = 0  # when the latest run would have started, had all starts been evenly spaced
    booked: float = math.inf  # when `last_start` was stored
    held_until: float = 0  # a handler has called `hold_back`, so nothing starts before this time
    other_jobs: list[OtherJob] = []


class OnceKey(NamedTuple):
    """The stored state of one key of `once_per=`."""

    state: Literal["free", "running", "done"] = "free"
    failed: float = 0  # when a run with this key last became a dead letter, or 0 if none has


class Batch(Struct):
    """All that one claim has loaded from the store."""

    now: float
    queues: list[Queue]  # the keys that have waited longest come first
    # Whether any runs are still under way that started before a deploy changed the limit or its keys. When such a run
    # ends, it does not wake the runs that wait under its new key, so we have to poll.
    has_runs_under_other_terms: bool = False
    # How many runs that started before such a deploy have not had their new key computed. Each counts against every
    # key.
    running_without_keys: int = 0
    # The `place` (sort time) of the first waiting run whose keys have not been computed. That run might belong to any
    # key.
    first_without_key: float = math.inf
    once_keys: Mapping[str, OnceKey] = {}
    # The ids of the schedules, and of the runs with a `once_per=` key, whose rows another transaction has locked.
    # Also those of the runs that are held.
    locked: Set[str] = frozenset()
    # By a schedule's id: until when the slot that is due may start. It is `-inf` if no slot is due.
    slot_deadlines: Mapping[str, float] = {}


class Rules(NamedTuple):
    """The job's options that bear on admission."""

    limit: Limit | None
    debounce: Debounce | None
    lifetime: float | None  # the job's `expires=`
    # False in the test sandbox, where sends and endings never overlap, so blocked runs need no polling.
    has_races: bool = True


class Start(NamedTuple):
    """A run to claim.

    Under a rate limit, its start time `at` may be slightly in the future, and `booking` records the reserved start.
    """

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
    """What the claimer must store."""

    starts: list[Start] = []
    dropped: list[Dropped] = []
    postponed: list[str] = []  # the ids of runs to delay by `KEY_IS_BUSY` seconds
    once_keys: set[str] = set()  # the once keys that the starting runs take
    last_starts: dict[str, float] = {}  # the new `Queue.last_start` of each key for which it has changed
    checks: dict[str, float] = {}  # when to look at each key next
    for_other_jobs: list[tuple[str, OtherJob]] = []  # (key, job): that job should now try to start a run of that key
    to_wake: set[str] = set()  # the jobs that should get a wake-up


def decide(rules: Rules, batch: Batch, room: int, most_bytes: int) -> Decisions:
    """Decides which of the batch's runs start, wait or are dropped.

    At most `room` runs start. No more start once their bodies add up to `most_bytes`.
    """
    admission = _Admission(rules, batch, room, most_bytes)
    for queue in batch.queues:
        admission.look_at(queue)
    return admission.decisions


class _Admission:
    """Collects the decisions for one batch, key by key, and tracks how many more runs the actor can take."""

    def __init__(self, rules: Rules, batch: Batch, room: int, most_bytes: int) -> None:
        self.decisions = Decisions()
        self._limit, self._debounce, self._lifetime, self._has_races = rules
        self._batch = batch
        self._now = batch.now
        self._room = room
        self._bytes_left = most_bytes
        # Each key that has waiting runs gets an equal share of the runs to claim, so that one busy key cannot take all.
        self._share = max(1, room // max(1, sum(bool(queue.first) for queue in batch.queues)))
        self._is_ordered = bool(self._limit and self._limit.ordered)
        self._most_running = 1 if self._debounce else (self._limit and self._limit.running) or math.inf

    def look_at(self, queue: Queue) -> None:
        """Decides about the waiting runs of one key."""
        if not queue.first:
            return
        self._taken = 0  # how many runs this key has got
        self._forget_slower_rate(queue)
        dropped_before = len(self.decisions.dropped)
        if self._debounce and queue.first[0].kind != "schedule":
            self._look_at_debounced(self._debounce, queue)
        else:
            self._look_in_order(queue)
        if len(self.decisions.dropped) > dropped_before:  # other jobs' runs may have waited behind the dropped ones
            for other in queue.other_jobs:
                self._wake_other_job(other, queue)

    def _forget_slower_rate(self, queue: Queue) -> None:
        """Caps the key's `last_start`, so that a deploy that raises the rate takes effect at once.

        A burst moves `last_start` into the future, and a slower rate moves it further. The cap is the furthest that the
        current rate could have moved it.
        """
        if not (self._limit and self._limit.interval):
            return
        latest = min(self._now, queue.booked) + _slack(self._limit) + AHEAD
        if queue.last_start > latest:
            queue.last_start = self.decisions.last_starts[queue.key] = latest

    def _look_in_order(self, queue: Queue) -> None:
        """Starts the key's runs in order, until one must wait. Expired and duplicate runs are dropped even then."""
        is_stuck = False
        for run in queue.first:
            if run.place > self._now:
                self._check_at(queue, run.place)
                return
            expires = self._deadline(run, run.due)
            if run.id in self._batch.locked:
                self._check_at(queue, self._now + SOON)
                # A locked schedule blocks nothing, since a user's transaction may keep the lock for long.
                is_stuck |= self._is_ordered and run.kind != "schedule"
            elif self._slot_deadline(run) < self._now:
                self._take_without_call(queue, run)
            elif drop := self._reason_to_drop(run, expires):
                self.decisions.dropped.append(drop)
            elif is_stuck or not self._start_or_postpone(queue, run, expires):
                is_stuck = True
                if expires and not run.has_ending:
                    self._check_at(queue, max(expires, self._now) + _JUST_AFTER)
        if not (queue.is_whole or is_stuck):
            self._check_at(queue, self._now)

    def _look_at_debounced(self, debounce: Debounce, queue: Queue) -> None:
        """Starts only the key's newest run, once sends have paused, and drops the older runs as superseded.

        A run that is being retried does not wait for another pause.
        """
        # `queue.last` was read a moment after `queue.first`, and more sends may have come in between. So if
        # `queue.first` was complete, use its last run. Otherwise the sends in between would not be superseded, and
        # would run after a newer one.
        last = queue.last if queue.last and not queue.is_whole else queue.first[-1]
        start = last.due if last.turn else debounce.start(min(run.due for run in queue.first), last.due)
        if (wait := self._wait_for_others(queue, last, start)) is not None:
            self._check_at(queue, wait)
            return
        # A run whose key has not been computed yet may turn out to have this key. If it was sent before `start`, it may
        # be the real last send, so wait for its key. Do not wait for sends from the last `KEYS_OVERDUE` seconds that
        # came after `start`, since under a steady stream there are always some.
        has_paused = start == last.due + debounce.wait
        must_have_keys = max(start, self._now - KEYS_OVERDUE) if has_paused else start
        if self._batch.first_without_key < must_have_keys:
            self._check_at(queue, self._now + SOON)
            return
        if any(run.is_held for run in queue.first):  # it cannot be superseded, and would run after a newer send
            self._check_at(queue, self._now + SOON)
            return
        # The first send is superseded only after all the others, since `longest=` counts from it.
        earlier = queue.first if queue.is_whole else queue.first[1:]
        cause = f"superseded by {last.id}"
        self.decisions.dropped += [Dropped(run, "superseded", cause) for run in earlier if run.id != last.id]
        expires = self._deadline(last, start)
        if not queue.is_whole:
            self._check_at(queue, queue.ready)
        elif last.id in self._batch.locked:
            self._check_at(queue, self._now + SOON)
        elif drop := self._reason_to_drop(last, expires):
            self.decisions.dropped.append(drop)
        else:
            self._start_or_postpone(queue, last, expires)

    def _deadline(self, run: Candidate, may_start: float) -> float | None:
        return None if run.kind == "schedule" else deadline(run.expires, run.lifetime or self._lifetime, may_start)

    def _slot_deadline(self, run: Candidate) -> float:
        return self._batch.slot_deadlines.get(run.id, math.inf)

    def _reason_to_drop(self, run: Candidate, expires: float | None) -> Dropped | None:
        if run.has_ending:  # the attempt has run already, and must be claimed to get its retry or its dead letter
            return None
        if expires and expires < self._now:
            return Dropped(run, "expired", f"it was not started, since it expired {show(self._now - expires)} ago")
        if run.once_key is None:
            return None
        key = self._batch.once_keys.get(run.once_key, OnceKey())
        if key.state == "done":
            return Dropped(run, "duplicate", "its key is complete")
        if key.failed and run.kind == "spare":
            return Dropped(run, "duplicate", "its key is among the dead letters")
        return None

    def _start_or_postpone(self, queue: Queue, run: Candidate, expires: float | None) -> bool:
        """Starts the run, or plans when to look again. Returns whether the runs behind it may be considered."""
        if (wait := self._wait_for_others(queue, run, run.due)) is not None:
            self._check_at(queue, wait)
            return False
        # Check first whether the actor can take the run. If it cannot, there is no need to postpone the run for a busy
        # `once_per=` key, which may be done by the time that the actor has room.
        if not self._has_room():
            self._check_at(queue, self._now if self._taken else queue.ready)
            return False
        if self._once_key_is_busy(run):
            self._check_at(queue, self._now + KEY_IS_BUSY)
            if self._is_ordered or self._debounce:
                return False
            self.decisions.postponed.append(run.id)
            return True
        at = self._now if run.has_ending else self._next_start(queue)
        start_by = math.inf if run.has_ending else expires or self._slot_deadline(run)
        if at > self._now + AHEAD or at > start_by:
            self._check_at(queue, max(self._now + _JUST_AFTER, at - AHEAD / 2))
            return False
        booking = None if run.has_ending else self._book(queue, at)
        self._take(run, Start(run.id, at, expires, booking))
        queue.running += 1
        if run.once_key is not None and not run.has_ending:
            self.decisions.once_keys.add(run.once_key)
        return True

    def _wait_for_others(self, queue: Queue, run: Candidate, due: float) -> float | None:
        """Returns when to look again if the run is not due or other runs block it, or else None.

        If another job's run should go first, this also arranges to wake that job.
        """
        now = self._now
        if due > now:
            return due
        if (self._is_ordered or self._debounce) and run.place >= self._batch.first_without_key:
            return now + SOON
        older = [other for other in queue.other_jobs if (other.place, other.seq) < (run.place, run.seq)]
        if older and self._is_ordered:
            # Wake only the job that is next. Two jobs that both wait for it would otherwise wake each other for ever.
            first = min(older, key=lambda other: (other.place, other.seq))
            self._wake_other_job(first, queue)
            if first.is_schedule:  # a schedule can be removed or get another key, and nobody would wake us
                return now + 10 * SOON
            return max(first.due, self._recheck_time(run))
        if queue.running + self._batch.running_without_keys >= self._most_running:
            return now + SOON if self._batch.running_without_keys else self._recheck_time(run)
        # If another job under this limit has an older run, let it go first. Otherwise one job could keep the limit to
        # itself for ever. But if that job has been due to look at the key for over `SOON` seconds, it is busy or
        # paused, so go ahead.
        if waiting := [other.job for other in older if other.check is not None and now - SOON <= other.check <= now]:
            self.decisions.to_wake.update(waiting)
            return now + SOON / 10
        return None

    def _wake_other_job(self, other: OtherJob, queue: Queue) -> None:
        """Makes the other job look at this key now, unless it is due to do so already."""
        if other.check is None or other.check > self._now:
            self.decisions.for_other_jobs.append((queue.key, other))
            self.decisions.to_wake.add(other.job)

    def _recheck_time(self, run: Candidate) -> float:
        """When to look again at a run that another run blocks.

        This is only a safety net, since the blocking run's ending normally adds a check. But an ending that commits
        while this run is being sent may not see this run's row, and then adds none.
        """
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
        """The earliest time at which the rate and `hold_back` let a run of this key start."""
        earliest = max(self._now, queue.held_until)
        if not (self._limit and self._limit.interval):
            return earliest
        return max(earliest, queue.last_start + self._limit.interval - _slack(self._limit))

    def _book(self, queue: Queue, at: float) -> Booking | None:
        """Counts a start against the key's rate, if there is a rate."""
        if not (self._limit and self._limit.interval):
            return None
        before = queue.last_start
        queue.last_start = self.decisions.last_starts[queue.key] = max(before + self._limit.interval, at)
        return Booking(queue.key, before, queue.last_start)

    def _take_without_call(self, queue: Queue, run: Candidate) -> None:
        """Claims a schedule only to plan its next slot. No handler is called, so the limit does not apply."""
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
        """Asks for another look at the key. The earliest time that is asked for wins."""
        if time < self.decisions.checks.get(queue.key, math.inf):
            self.decisions.checks[queue.key] = time


def _slack(limit: Limit) -> float:
    """By how many seconds a burst may run ahead of evenly spaced starts."""
    return (limit.burst - 1) * limit.interval
