"""Moves one job's rows through an actor: claims them, hands them to the workers, and stores what became of them.

Three threads share the work. The store's thread calls `tend`, which does all the talking to the store. The dispatcher
calls `dispatch`, which fills the work queue. Workers end each attempt by adding it to `_ended`.
"""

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
from actors.protocol.actor_messages import LogEntry
from actors.protocol.queries import FOLLOWED_UP
from actors.protocol.run_table import RunTable
from actors.retry import INTERRUPTED, SUCCEEDED, NextStep, Outcome
from actors.run import ManagedRun
from actors.store import tables
from actors.store.rows import Row, Write
from actors.store.sql import MOST_BYTES, as_json
from actors.tracked import admission, endings
from actors.tracked.attempt import Recounting, RowAttempt
from actors.tracked.claimer import MOST_TO_KEY, Claim, Claimed, Claimer, Recount
from actors.tracked.window import SLOW_AFTER, Window

CANCEL_GRACE = 5.0  # how long a cancelled run sees `stopping` before it is stopped
STRAYS_EVERY = 30.0  # a failover that we did not notice may have undone an ending, which leaves the row ours
_REVIEW_EVERY = 0.4  # how often progress is written, and cancelled runs are looked for
_BETWEEN_CLAIMS = 0.005  # when rows fall due one after another, this gathers them into batches
_GATHERING = 0.02  # how long endings wait for others, while the workers have more to do
_LATEST_START = 0.25  # after its time under a rate, for a run that was claimed ahead
_PATIENCE_FOR_TERMS = 3.0  # a new actor may be quicker than its supervisor, which sets the terms


class HeldAttempt(RowAttempt):
    """A row that this actor holds, from its claim until what became of it has been stored."""

    write: Write | None = None
    result_half: int | None = None  # of the result log
    cancelled_at = math.inf
    is_lost = False  # the store has said that its row is not ours, as it may after a failover
    progress: object = None  # as it was last stored
    is_ahead = False  # no worker was free for it when it was claimed

    def __init__(self, runner: "RowRunner", claim: Claim, starts_at: float) -> None:
        super().__init__(runner.task, runner.job_queue, claim)
        self._runner, self.host, self.starts_at = runner, runner.actor.assignment.host, starts_at

    def __lt__(self, other: "HeldAttempt") -> bool:
        return self.starts_at < other.starts_at

    def now(self) -> float:
        return uptime() + self._runner.clock_offset

    @property
    def is_too_late(self) -> bool:
        return self.is_ahead and self._booking is not None and uptime() > self.starts_at + _LATEST_START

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
        if self.is_lost and not write.has_succeeded:  # nobody has cancelled it, and we may have claimed it again
            write, outcome, then = self.giving_back(), INTERRUPTED, NextStep("interrupted")
        if not self._reported:
            self._runner.actor.reporter.concluded(self._runner.name, self.run, outcome, then, self.duration)
        self._runner.end(self, write)


class RowRunner:
    def __init__(
        self, actor: Actor, keeper: StoreKeeper, task: Task[Any, Any], job_queue: JobQueue, on_news: Callable[[], None]
    ) -> None:
        """It reports under the job queue's name. `on_news` has the dispatcher step the consumer that owns it."""
        self.actor, self.task, self.job_queue, self.name = actor, task, job_queue, job_queue.job
        self._keeper, self._on_news = keeper, on_news
        self._claimer = Claimer(task, keeper.lease)
        # A start under a slow rate is too precious to spend on a run that may have to be given back.
        is_slow_rate = bool(task.limit and task.limit.interval > admission.AHEAD)
        self._window = Window(job_queue.limit, may_grow=not is_slow_rate)
        self.is_accepting = False  # whether new runs may start
        self.clock_offset = 0.0  # the store's clock, less our uptime
        self.progress = self.refusal = ""
        self._held: dict[str, HeldAttempt] = {}
        self._claimed, self._ended = deque[HeldAttempt](), deque[HeldAttempt]()
        self._booked: list[HeldAttempt] = []  # a heap of those whose start under a rate is still to come
        self._put_off: list[Write] = []
        self._recounts, self._recounted = JobQueue(job_queue.job, job_queue.index, 1), deque[Recount]()
        self._to_key = 0  # how many of those that are held are only to have their keys made
        self._look_at = self._ended_since = self._reviewed = 0.0
        self._refused_since = math.inf
        self._next_strays = uptime() + STRAYS_EVERY
        self._is_claiming = self._is_in_doubt = False

    # Any thread

    def wake_up(self) -> None:
        """The store may have new work."""
        self._look_at = 0
        self._keeper.nudge()

    def end(self, attempt: HeldAttempt, write: Write) -> None:
        attempt.write = write
        self._ended.append(attempt)
        if len(self._ended) == 1:
            self._ended_since = uptime()
            self._keeper.nudge()
        elif self._needs_more:
            self._keeper.nudge()
        if not self.is_accepting:
            self._on_news()

    def _note_recount(self, recount: Recount) -> None:
        self._recounted.append(recount)
        self._keeper.nudge()

    @property
    def _needs_more(self) -> bool:
        return not self.job_queue.waiting or len(self._ended) >= self._window.size / 2

    @property
    def is_holding(self) -> bool:
        return bool(self._held or self._put_off)

    def _give_back_unstarted(self) -> None:
        for attempt in cast(list[HeldAttempt], self.actor.work_queue.withdraw(self.job_queue)):
            self.end(attempt, attempt.giving_back())

    # The dispatcher

    def dispatch(self, *, is_accepting: bool) -> float:
        """Gives the uptime by which to call it again."""
        was_accepting, self.is_accepting = self.is_accepting, is_accepting
        if is_accepting and not was_accepting:
            self.wake_up()
        now, due = uptime(), list[HeldAttempt]()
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
        """Whether nothing runs, and nothing is left that the store can be told."""
        if self._keeper.problem:
            return all(attempt.write for attempt in list(self._held.values()))
        return not (self._held or self._is_claiming)

    # The store's thread

    def on_store_away(self) -> None:
        self._is_in_doubt = True

    def tend(self) -> float:
        # Only while the lease is being renewed, since otherwise its lapse frees the strays.
        if self._is_in_doubt or self._keeper.lease.next_renewal > self._next_strays:
            self._give_back_strays()
        if recounted := list(self._recounted.copy()):
            self._claimer.store_recounts(recounted)
            for _ in recounted:
                self._recounted.popleft()
        if self._ended and (self._needs_more or uptime() >= self._ended_since + _GATHERING):
            self._store_endings()
        if self.is_holding and uptime() >= self._reviewed + _REVIEW_EVERY:
            self._review()
        if self._room() and uptime() >= self._look_at:
            self._claim()
        wake = self._look_at if self._room() else math.inf
        if self._ended:
            wake = min(wake, self._ended_since + _GATHERING)
        return min(wake, self._reviewed + _REVIEW_EVERY) if self.is_holding else wake

    def _room(self) -> int:
        if not self.is_accepting or self._keeper.problem:
            return 0
        room = self._window.room(len(self._held) - self._to_key)
        if room and len(self._held) > self.job_queue.limit:
            return room if sum(len(attempt.row.body) for attempt in self._held.values()) < MOST_BYTES else 0
        return room

    def _claim(self) -> None:
        if not self.is_holding:
            self._reviewed = uptime()
        room, self._look_at, self._is_claiming = self._room(), math.inf, True
        try:
            self._keeper.lease.keep()
            self._is_in_doubt = True
            claimed = self._claimer.claim(room, to_key=0 if self._to_key else MOST_TO_KEY)
            self._is_in_doubt = False
            self._hold(claimed)
        except BaseException:
            self._look_at = 0
            raise
        finally:
            self._is_claiming = False
            self._on_news()
        pause = claimed.next_due - claimed.now
        # A wake-up may have come meanwhile.
        self._look_at = min(
            self._look_at, uptime() + (0 if pause <= 0 and claimed.runs else max(pause, _BETWEEN_CLAIMS))
        )
        if claimed.to_recount and not (self._recounts.waiting or self._recounts.running):
            work = [Recounting(recount, self._recounts, self._note_recount) for recount in claimed.to_recount]
            self.actor.work_queue.put(self._recounts, work)
        self._report(claimed)
        self._wake(claimed.to_wake)

    def _hold(self, claimed: Claimed) -> None:
        now = uptime()
        self.clock_offset = claimed.now - now
        self._put_off += claimed.put_off
        if claimed.runs or claimed.to_key or claimed.put_off:
            self._keeper.lease.enforce(True)
        free_workers = self.job_queue.limit - (len(self._held) - self._to_key)
        for claim in [*(Claim(row, claimed.now) for row in claimed.to_key), *claimed.runs]:
            row = claim.row
            if earlier := self._held.get(row.id):
                # The store has lost our first claim, as at a failover. The run that it began goes on under this one.
                earlier.row.claims = row.claims
                continue
            attempt = self._held[row.id] = HeldAttempt(self, claim, now + claim.start - claimed.now)
            if row.state == "running":
                attempt.is_ahead, free_workers = free_workers <= 0, free_workers - 1
            else:
                self._to_key += 1
            self._claimed.append(attempt)

    def _report(self, claimed: Claimed) -> None:
        reporter = self.actor.reporter
        for error in claimed.errors:
            self._say(error, logging.ERROR)
        if claimed.missed_slots:
            reporter.count(self.name, "dropped", claimed.missed_slots)
        for run, why, text in claimed.dropped:
            if why != "superseded":
                reporter.concluded(
                    self.name, ManagedRun(self.task.name, run.id, run.attempt), Outcome(why, text), NextStep(why), None
                )
        self._refused_since = min(self._refused_since, uptime()) if claimed.refusal else math.inf
        refusal = claimed.refusal if uptime() > self._refused_since + _PATIENCE_FOR_TERMS else ""
        if refusal != self.refusal:
            self.refusal = refusal
            if refusal:
                self._say(f"it takes no work, since {refusal}", logging.WARNING)
            self._on_news()

    def _store_endings(self) -> None:
        attempts = list(self._ended.copy())
        writes = [attempt.write for attempt in attempts if attempt.write]
        self._put_off += self._store(writes)
        for attempt in attempts:
            self._ended.popleft()
            del self._held[attempt.row.id]
        self._ended_since = uptime()
        runs = [attempt for attempt in attempts if attempt.row.state == "running"]
        self._to_key -= len(attempts) - len(runs)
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
        """Gives those that have to be stored later."""
        lease = self._keeper.lease
        stored = endings.store(lease.db, self.task.terms, lease.owner, writes)
        for refusal in stored.refusals.values():
            self._say(f"{refusal}; it is a dead letter", logging.ERROR)
        if any(write.row.state != "running" or (write.change and write.change.state == "waiting") for write in writes):
            self._look_at = 0
        self._wake(stored.to_wake)
        return stored.put_off

    def _wake(self, jobs: set[str]) -> None:
        if self.task.name in jobs:
            self._look_at = 0
        if others := sorted(jobs - {self.task.name} if self.is_accepting else jobs):
            self.actor.supervisor.wake(others)

    def _give_back_strays(self) -> None:
        """A claim that got no answer may have taken rows. Once the lease has been renewed, it can take no more."""
        lease = self._keeper.lease
        lease.keep()
        ours = {*self._held, *(write.row.id for write in self._put_off)}
        rows = [
            Row(*columns) for columns in lease.db.execute(tables.runs.HELD_BY, job=self.task.name, owner=lease.owner)
        ]
        self._put_off += self._store([Write.giving_back(row) for row in rows if row.id not in ours])
        self._next_strays = lease.next_renewal + STRAYS_EVERY
        self._is_in_doubt = False

    def _review(self) -> None:
        now, lease = uptime(), self._keeper.lease
        if self._put_off:
            self._put_off = self._store(self._put_off)
        unfinished = [attempt for attempt in self._held.values() if not attempt.write]
        if len(unfinished) > self.job_queue.limit and any(
            not attempt.began and now > attempt.starts_at + SLOW_AFTER for attempt in unfinished
        ):  # an idle actor would do better with them
            self._window.shrink(now)
            self._give_back_unstarted()
        if lasting := [attempt for attempt in unfinished if now > attempt.starts_at + _REVIEW_EVERY / 4]:
            ids = [attempt.row.id for attempt in lasting]
            held = lease.db.execute(tables.runs.STILL_HELD, job=self.task.name, owner=lease.owner, ids=ids)
            self._stop_where_needed(lasting, {id: bool(cancelled) for id, _, cancelled in held})
            self._store_progress(lasting)
        self._reviewed = uptime()

    def _stop_where_needed(self, attempts: list[HeldAttempt], is_cancelled: dict[str, bool]) -> None:
        """A run whose row is no longer ours may be under way elsewhere, so it gets no time to end by itself."""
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
        """A schedule's is only shown, since a user's transaction may hold its row."""
        lease, progress = self._keeper.lease, {attempt: attempt.run.latest_progress for attempt in attempts}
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
