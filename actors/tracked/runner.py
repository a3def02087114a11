"""Moves one job's rows through an actor: claims them, hands them to the workers, and stores what became of them.

Three threads share the work. The store's thread calls `tend`, which does all the talking to the store. The dispatcher
calls `dispatch`, which fills the work queue. Workers end each attempt by adding it to `_ended`.
"""

import contextlib
import heapq
import logging
import math
from collections import deque
from collections.abc import Callable
from typing import Any, cast

from actors.jobs import Task
from actors.linux import uptime
from actors.process.consumer import Actor
from actors.process.store_keeper import StoreKeeper
from actors.process.work_queue import JobQueue
from actors.protocol.actor_messages import UPKEEP, LogEntry
from actors.protocol.queries import FOLLOWED_UP
from actors.protocol.run_table import RunTable
from actors.retry import INTERRUPTED, SUCCEEDED, NextStep, Outcome
from actors.run import ManagedRun
from actors.store import tables
from actors.store.errors import Conflict, Refused
from actors.store.rows import Details, Row, Write
from actors.store.sql import MOST_BYTES, as_json, from_json
from actors.tracked import admission, endings, joins, recording
from actors.tracked.admission import Candidate
from actors.tracked.attempt import Recounting, RowAttempt
from actors.tracked.claimer import MOST_TO_KEY, Claim, Claimed, Claimer, Recount
from actors.tracked.passes import Request
from actors.tracked.window import SLOW_AFTER, Window

CANCEL_GRACE = 5.0  # seconds that a cancelled run gets to end by itself, before it is stopped by force
# How often we look for rows that the store says are ours, but that we do not know of. A failover that we did not notice
# may have undone an ending, which leaves such a row.
UNKNOWN_ROWS_EVERY = 30.0
_REVIEW_EVERY = 0.4  # how often progress is written, and cancelled runs are looked for
_BETWEEN_CLAIMS = 0.005  # the shortest wait for rows that are due soon, so that they are claimed in batches
_GATHERING = 0.02  # seconds that a finished run waits to be stored with others, while the workers are busy
_LATEST_START = 0.25  # under a rate limit, a prefetched run may start this many seconds after its booked time
# If the store has other terms (limit and key options) for the job than this actor has, warn only after this many
# seconds. A new actor may start before its supervisor has stored the new terms.
_PATIENCE_FOR_TERMS = 3.0
_AT_ONCE = 0.0  # a time that is always in the past, so it means "now"


class HeldAttempt(RowAttempt):
    """A row that this actor holds, from its claim until what became of it has been stored."""

    write: Write | None = None  # set when the attempt is over
    # Which half of the actor's result log keeps a copy of the result, in case the actor dies before storing it.
    result_half: int | None = None
    cancelled_at = math.inf  # the uptime at which we first saw a cancel, if we have
    is_lost = False  # the store has said that its row is not ours, as it may after a failover
    progress: object = None  # the progress that was last stored
    is_ahead = False  # the row was prefetched: no worker was free when it was claimed

    def __init__(self, runner: "RowRunner", claim: Claim, starts_at: float) -> None:
        super().__init__(runner.task, runner.job_queue, claim)
        self._runner = runner
        self.host = runner.actor.assignment.host
        self.starts_at = starts_at  # an uptime

    def __lt__(self, other: "HeldAttempt") -> bool:
        return self.starts_at < other.starts_at

    def now(self) -> float:
        return uptime() + self._runner.clock_offset

    @property
    def is_too_late(self) -> bool:
        return self.is_ahead and self._booking is not None and uptime() > self.starts_at + _LATEST_START

    def submit(self, request: Request) -> None:
        self._runner.submit(request)

    def note(self, outcome: Outcome, runs: RunTable) -> None:
        """Records the outcome where the supervisor finds it, since the worker's next run may kill the actor."""
        actor = self._runner.actor
        if outcome is SUCCEEDED and self.result is not None and actor.results:
            self.result_half = actor.results.add(self.token, self.result)
        elif outcome is SUCCEEDED or (outcome.kind == "stopped" and not (self.row.is_schedule or self.run.cancelled)):
            runs.finished.add(self.token)
        elif outcome.kind in FOLLOWED_UP and not (self.known_outcome or self.run.cancelled):
            actor.supervisor.ending(self.token, self.ending_for(outcome))

    def changed(self, write: Write, outcome: Outcome, then: NextStep) -> None:
        # We stopped this run because the store said that its row was not ours. No user has cancelled it, and we may
        # have claimed the row again since. So give the row back unchanged.
        if self.is_lost and not write.has_succeeded:
            write, outcome, then = self.giving_back(), INTERRUPTED, NextStep("interrupted")
        if not self._reported:
            self._runner.actor.reporter.concluded(self._runner.name, self.run, outcome, then, self.duration)
        self._runner.end(self, write)


class RowRunner:
    def __init__(
        self, actor: Actor, keeper: StoreKeeper, task: Task[Any, Any], job_queue: JobQueue, on_news: Callable[[], None]
    ) -> None:
        """Logs and counters use `job_queue.job` as the job's name.

        `on_news` asks the dispatcher to call `step` on the consumer that owns this runner.
        """
        self.actor = actor
        self.task = task
        self.job_queue = job_queue
        self.name = job_queue.job
        self._keeper = keeper
        self._on_news = on_news
        self._claimer = Claimer(task, keeper.lease)
        # Under a slow rate limit, prefetch nothing. Each claimed run uses up one of the few starts that the rate
        # allows, which could be wasted if the run were given back.
        is_slow_rate = bool(task.limit and task.limit.interval > admission.AHEAD)
        self._window = Window(job_queue.limit, may_grow=not is_slow_rate)
        self.is_accepting = False  # whether new runs may start
        self.clock_offset = 0.0  # add this to `uptime()` to get the time by the store's clock
        self.progress = ""  # the progress of one running attempt, for `status` to show
        self.refusal = ""  # why this version of the app may not claim the job's rows, or "" if it may
        self._held: dict[str, HeldAttempt] = {}  # by the row's id
        self._claimed = deque[HeldAttempt]()  # from the store's thread to the dispatcher
        self._ended = deque[HeldAttempt]()  # from the workers to the store's thread
        self._requests = deque[Request]()  # from handlers that use long work to the store's thread
        self._booked: list[HeldAttempt] = []  # a heap of the attempts that wait for their start time under a rate limit
        self._put_off: list[Write] = []  # writes to try again, since someone had locked their rows
        self._recounts = JobQueue(job_queue.job, job_queue.index, 1)
        self._recounted = deque[Recount]()  # from the workers to the store's thread
        self._held_for_keys = 0  # how many rows are held only to compute their keys, and not to run
        self._claim_at = _AT_ONCE  # the uptime of the next claim
        self._ended_since = 0.0  # since when the attempts in `_ended` have waited
        self._reviewed = 0.0  # the uptime of the last `_review`
        self._refused_since = math.inf
        self._next_search_for_unknown = uptime() + UNKNOWN_ROWS_EVERY
        self._is_claiming = False
        self._has_ended_awaited = False  # we have stored the ending of a run that a join waits for
        self._is_in_doubt = False  # a claim may have taken rows without our getting its answer

    # Any thread

    def wake_up(self) -> None:
        """Asks for a claim at once, since the store may have new work."""
        self._claim_at = _AT_ONCE
        self._keeper.nudge()

    def end(self, attempt: HeldAttempt, write: Write) -> None:
        """Hands an attempt that is over to the store's thread."""
        attempt.write = write
        self._ended.append(attempt)
        if len(self._ended) == 1:
            self._ended_since = uptime()
            self._keeper.nudge()
        elif self._needs_more:
            self._keeper.nudge()
        if not self.is_accepting:
            self._on_news()

    def submit(self, request: Request) -> None:
        self._requests.append(request)
        if request.reply:
            self._keeper.nudge()

    def _note_recount(self, recount: Recount) -> None:
        self._recounted.append(recount)
        self._keeper.nudge()

    @property
    def _needs_more(self) -> bool:
        """Whether to store the endings at once, to make room for a claim before the workers run out of work."""
        return not self.job_queue.waiting or len(self._ended) >= self._window.size / 2

    @property
    def is_holding(self) -> bool:
        return bool(self._held or self._put_off)

    def _give_back_unstarted(self) -> None:
        for attempt in cast(list[HeldAttempt], self.actor.work_queue.withdraw(self.job_queue)):
            self.end(attempt, attempt.giving_back())

    # The dispatcher

    def dispatch(self, *, is_accepting: bool) -> float:
        """Puts the attempts that are due in the work queue. Returns the uptime at which to be called again.

        If the job is not accepting work, all attempts that have not started are given back instead.
        """
        was_accepting, self.is_accepting = self.is_accepting, is_accepting
        if is_accepting and not was_accepting:
            self.wake_up()
        now = uptime()
        due = list[HeldAttempt]()
        while self._claimed:
            attempt = self._claimed.popleft()
            if attempt.starts_at <= now:
                due.append(attempt)
            else:
                heapq.heappush(self._booked, attempt)
        while self._booked and (self._booked[0].starts_at <= now or not is_accepting):
            due.append(heapq.heappop(self._booked))
        if is_accepting:
            self.actor.work_queue.put(self.job_queue, due)
        else:
            self._give_back_unstarted()
            for attempt in due:
                self.end(attempt, attempt.giving_back())
        return self._booked[0].starts_at if self._booked else math.inf

    def time_out(self, tokens: list[int]) -> None:
        """Cancels async handlers that the supervisor says must stop."""
        for attempt in list(self._held.values()):
            if attempt.token in tokens and (time_out := attempt.time_out):
                time_out()

    @property
    def is_idle(self) -> bool:
        """Whether nothing runs and all endings are stored. While the store is away, unstored endings do not count."""
        if self._keeper.problem:
            return all(attempt.write for attempt in list(self._held.values()))
        return not (self._held or self._is_claiming)

    # The store's thread

    def on_store_away(self) -> None:
        self._is_in_doubt = True

    def tend(self) -> float:
        """Does the work on the store that is due. Returns the uptime at which to be called again."""
        # The periodic search for unknown rows is timed by the lease's renewals, so it stops when they stop. It is not
        # needed then, since a lapsed lease frees all our rows.
        if self._is_in_doubt or self._keeper.lease.next_renewal > self._next_search_for_unknown:
            self._give_back_unknown_rows()
        if self._requests:
            self._serve_requests()
        if recounted := list(self._recounted.copy()):
            self._claimer.store_recounts(recounted)
            for _ in recounted:
                self._recounted.popleft()
        if self._ended and (self._needs_more or uptime() >= self._ended_since + _GATHERING):
            self._store_endings()
        if self.is_holding and uptime() >= self._reviewed + _REVIEW_EVERY:
            self._review()
        if self._has_ended_awaited:
            self._pass_on_to_joins()
        if self._room() and uptime() >= self._claim_at:
            if self.actor.work_queue.is_reserved:  # a row would wait here, while other actors may be idle
                self._claim_at = uptime() + admission.SOON
            else:
                self._claim()
        wake = self._claim_at if self._room() else math.inf
        if self._ended:
            wake = min(wake, self._ended_since + _GATHERING)
        return min(wake, self._reviewed + _REVIEW_EVERY) if self.is_holding else wake

    def _serve_requests(self) -> None:
        requests = list(self._requests.copy())
        recording.serve(self._keeper.lease, self.task.name, requests)
        for _ in requests:
            self._requests.popleft()

    def _room(self) -> int:
        """How many runs to claim now. Prefetching stops while the bodies that we hold add up to `MOST_BYTES`."""
        if not self.is_accepting or self._keeper.problem:
            return 0
        room = self._window.room(len(self._held) - self._held_for_keys)
        if room and len(self._held) > self.job_queue.limit:
            return room if sum(len(attempt.row.body) for attempt in self._held.values()) < MOST_BYTES else 0
        return room

    def _claim(self) -> None:
        if not self.is_holding:
            self._reviewed = uptime()
        room = self._room()
        self._claim_at = math.inf
        self._is_claiming = True
        try:
            self._keeper.lease.keep()
            self._is_in_doubt = True
            claimed = self._claimer.claim(room, to_key=0 if self._held_for_keys else MOST_TO_KEY)
            self._is_in_doubt = False
            self._hold(claimed)
        except BaseException:
            self._claim_at = _AT_ONCE
            raise
        finally:
            self._is_claiming = False
            self._on_news()
        pause = claimed.next_due - claimed.now
        # Take the minimum, since a wake-up may have come during the claim.
        self._claim_at = min(
            self._claim_at, uptime() + (0 if pause <= 0 and claimed.runs else max(pause, _BETWEEN_CLAIMS))
        )
        if claimed.to_recount and not (self._recounts.waiting or self._recounts.running):
            work = [Recounting(recount, self._recounts, self._note_recount) for recount in claimed.to_recount]
            self.actor.work_queue.put(self._recounts, work)
        self._report(claimed)
        self._wake(claimed.to_wake)

    def _hold(self, claimed: Claimed) -> None:
        """Makes an attempt for each claimed row, and passes it to the dispatcher."""
        now = uptime()
        self.clock_offset = claimed.now - now
        self._put_off += claimed.put_off
        if claimed.runs or claimed.to_key or claimed.put_off:
            self._keeper.lease.enforce(True)
        free_workers = self.job_queue.limit - (len(self._held) - self._held_for_keys)
        for claim in [*(Claim(row, claimed.now) for row in claimed.to_key), *claimed.runs]:
            row = claim.row
            if earlier := self._held.get(row.id):
                # We hold this row already, so the store has lost our first claim, as it may at a failover. Let the
                # attempt that is under way continue under the new claim.
                earlier.row.claims = row.claims
                continue
            attempt = self._held[row.id] = HeldAttempt(self, claim, now + claim.start - claimed.now)
            if row.state == "running":
                attempt.is_ahead = free_workers <= 0
                free_workers -= 1
            else:
                self._held_for_keys += 1
            self._claimed.append(attempt)

    def _report(self, claimed: Claimed) -> None:
        """Reports a claim's errors, missed schedule slots and dropped runs, and why it took no work, if it may not."""
        reporter = self.actor.reporter
        for error in claimed.errors:
            self._say(error, logging.ERROR)
        for schedule, slots, first in claimed.missed:
            text = f"dropped {slots:,} missed slot{'s' * (slots > 1)}"
            reporter.missed(self.name, slots, first, text, f"{schedule}@{first:.3f}")
        for run, why, text in claimed.dropped:
            if why != "superseded":
                reporter.concluded(self.name, self._unrun(run, claimed), Outcome(why, text), NextStep(why), None)
        self._refused_since = min(self._refused_since, uptime()) if claimed.refusal else math.inf
        refusal = claimed.refusal if uptime() > self._refused_since + _PATIENCE_FOR_TERMS else ""
        if refusal != self.refusal:
            self.refusal = refusal
            if refusal:
                self._say(f"it takes no work, since {refusal}", logging.WARNING)
            self._on_news()

    def _unrun(self, dropped: Candidate, claimed: Claimed) -> ManagedRun:
        """Describes a run that a claim has ended, with its arguments if the claim has loaded them."""
        body, details = claimed.dropped_bodies.get(dropped.id, (b"", None))
        headers = (from_json(details, Details) or Details()).headers
        run = ManagedRun(self.task.name, dropped.id, dropped.attempt, headers=headers)
        run.body = body
        run.secret = self.task.secret
        return run

    def _store_endings(self) -> None:
        attempts = list(self._ended.copy())
        if self._requests:  # these attempts' last cursors
            self._serve_requests()
        writes = [attempt.write for attempt in attempts if attempt.write]
        self._put_off += self._store(writes)
        for attempt in attempts:
            self._ended.popleft()
            del self._held[attempt.row.id]
        self._ended_since = uptime()
        runs = [attempt for attempt in attempts if attempt.row.state == "running"]
        self._held_for_keys -= len(attempts) - len(runs)
        if called := [attempt for attempt in runs if attempt.duration is not None]:
            size = sum(len(attempt.row.body) + len(attempt.result or "") for attempt in called)
            self._window.count_runs(len(called), sum(attempt.duration or 0 for attempt in called), size, uptime())
        if self.actor.results:
            self.actor.results.release([each.result_half for each in attempts if each.result_half is not None])
        if not self._held:
            self._set_progress("")
        if not self.is_accepting:
            self._on_news()

    def _store(self, writes: list[Write]) -> list[Write]:
        """Stores the writes, and returns those that must be tried again later."""
        lease = self._keeper.lease
        stored = endings.store(lease.db, self.task.terms, lease.owner, writes)
        for refusal in stored.refusals.values():
            self._say(f"{refusal}; it is a dead letter", logging.ERROR)
        if any(write.row.state != "running" or (write.change and write.change.state == "waiting") for write in writes):
            self._claim_at = _AT_ONCE
        if UPKEEP in stored.to_wake and self.is_accepting and not any(write.letter for write in writes):
            stored.to_wake.remove(UPKEEP)
            self._has_ended_awaited = True
        self._wake(stored.to_wake)
        return stored.put_off

    def _pass_on_to_joins(self) -> None:
        """Starts the runs that waited for ours. While we have runs to work on, the supervisor does that instead."""
        self._has_ended_awaited = False
        joined = joins.Joined(has_more=True)
        if not self._held and uptime() < self._claim_at:
            with contextlib.suppress(Conflict, Refused):  # the supervisor tries again, and reports what fails
                joined = joins.resolve_ended(self._keeper.lease.db)
        for entry in joined.log_entries():
            self.actor.supervisor.say(entry)
        self._wake(joined.jobs | {UPKEEP} if joined.has_more else joined.jobs)

    def _wake(self, jobs: set[str]) -> None:
        """Wakes these jobs on all hosts. While this actor accepts work, its own job is woken only locally."""
        if self.task.name in jobs:
            self._claim_at = _AT_ONCE
        if others := sorted(jobs - {self.task.name} if self.is_accepting else jobs):
            self.actor.supervisor.wake(others)

    def _give_back_unknown_rows(self) -> None:
        """Gives back the rows that the store says are ours, but that we do not know of.

        A claim that got no answer may have taken rows, or may still be on its way to the database. Renewing the lease
        first makes such a late claim take nothing.
        """
        lease = self._keeper.lease
        lease.keep()
        ours = {*self._held, *(write.row.id for write in self._put_off)}
        rows = [
            Row(*columns) for columns in lease.db.execute(tables.runs.HELD_BY, job=self.task.name, owner=lease.owner)
        ]
        unknown = [Write(row, row.unchanged(), was_read_late=True) for row in rows if row.id not in ours]
        self._put_off += self._store(unknown)
        self._next_search_for_unknown = lease.next_renewal + UNKNOWN_ROWS_EVERY
        self._is_in_doubt = False

    def _review(self) -> None:
        """Does the periodic work on the rows that we hold.

        It retries the writes whose rows were locked, and gives back runs that have waited too long for a worker. It
        also stops cancelled runs, and stores progress and cursors.
        """
        now = uptime()
        lease = self._keeper.lease
        if self._put_off:
            self._put_off = self._store(self._put_off)
        unfinished = [attempt for attempt in self._held.values() if not attempt.write]
        if self._has_stuck_runs(unfinished, now):
            self._window.shrink(now)
            self._give_back_unstarted()
        if lasting := [attempt for attempt in unfinished if now > attempt.starts_at + _REVIEW_EVERY / 4]:
            ids = [attempt.row.id for attempt in lasting]
            held = lease.db.execute(tables.runs.STILL_HELD, job=self.task.name, owner=lease.owner, ids=ids)
            self._stop_where_needed(lasting, {id: bool(cancelled) for id, _, cancelled in held})
            self._store_progress(lasting)
            recording.serve(lease, self.task.name, [Request(each.long_work) for each in lasting if each.long_work])
        self._reviewed = uptime()

    def _has_stuck_runs(self, unfinished: list[HeldAttempt], now: float) -> bool:
        """Whether runs wait behind slow ones, or behind one that must be alone. Another actor may start them sooner."""
        late = [attempt for attempt in unfinished if not attempt.began and now > attempt.starts_at + SLOW_AFTER]
        if late and len(unfinished) > self.job_queue.limit:
            return True
        return any(not attempt.alone for attempt in late) and self.actor.work_queue.is_reserved

    def _stop_where_needed(self, attempts: list[HeldAttempt], is_cancelled: dict[str, bool]) -> None:
        """Stops the runs that have been cancelled, or whose rows are no longer ours and so are not in `is_cancelled`.

        A cancelled run gets `CANCEL_GRACE` to end by itself. A run whose row is not ours is stopped at once, since it
        may be running elsewhere too.
        """
        for attempt in attempts:
            if attempt.row.id not in is_cancelled and not attempt.is_lost:
                attempt.is_lost = True
                self._say(
                    f"the run {attempt.run.id} is stopped, since the store says that it is not ours", logging.ERROR
                )
            elif is_cancelled.get(attempt.row.id):
                attempt.cancelled_at = min(attempt.cancelled_at, uptime())
            if attempt.is_lost or attempt.cancelled_at < math.inf:
                attempt.run.cancel()
            if attempt.is_lost or uptime() >= attempt.cancelled_at + CANCEL_GRACE:
                self.actor.supervisor.stop_run(attempt.token)

    def _store_progress(self, attempts: list[HeldAttempt]) -> None:
        """Stores each run's progress, if it has changed.

        A schedule's progress is shown in `status` but not stored, since a user's transaction may have locked its row.
        """
        lease = self._keeper.lease
        progress = {attempt: attempt.run.latest_progress for attempt in attempts}
        news = {
            each: value for each, value in progress.items() if value is not each.progress and not each.row.is_schedule
        }
        if news:
            batch = [{"id": attempt.row.id, "progress": as_json(value)} for attempt, value in news.items()]
            ids = [attempt.row.id for attempt in news]
            lease.db.execute(tables.runs.SHOW_PROGRESS, job=self.task.name, owner=lease.owner, batch=batch, ids=ids)
        for attempt, value in news.items():
            attempt.progress = value
        self._set_progress(str(next(filter(None, progress.values()), "")))

    def _set_progress(self, text: str) -> None:
        if text != self.progress:
            self.progress = text
            self._on_news()

    def _say(self, text: str, level: int) -> None:
        self.actor.supervisor.say(LogEntry("store", self.name, text, level))
