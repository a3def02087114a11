"""Stands in for the broker, the store and an actor, in simulated time."""

import contextvars
import heapq
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from actors import arguments
from actors.app import App
from actors.broker.letters import letter_for_loop, messages_for
from actors.broker.messages import LETTER, LETTER_2, DeadLetter, Envelope, Message
from actors.broker.topology import EVENTS, Route
from actors.errors import PerennialError
from actors.jobs import Loop, Queued, SpareLine, Task
from actors.loops.plan import anchor, conclude, plan_next
from actors.loops.record import Record
from actors.process.calling import call, prepare
from actors.process.threads import EventLoop
from actors.process.work_queue import JobQueue, Work
from actors.protocol.exit_reports import ExitReports
from actors.protocol.orders import Orders
from actors.retry import NextStep, Outcome
from actors.run import Run
from actors.spare_line.passes import Passes
from actors.store.claims import Claims
from actors.store.store import Store
from actors.tasks.attempt import Attempt
from actors.tracked import outbox

MOST_STEPS = 100_000
_HOST = "sandbox"
_JOB_QUEUE = JobQueue("", 0, 1)


@dataclass(frozen=True)
class Sent:
    """A task that was sent, or an event that was published."""

    name: str
    arguments: dict[str, Any]  # as the task gets them; an event's are plain JSON
    id: str
    due: datetime | None
    headers: dict[str, str]


@dataclass(frozen=True)
class Ran:
    """One run that took place in the sandbox, and how it ended."""

    job: str
    id: str
    attempt: int
    outcome: str  # succeeded, retried, dead, snoozed, stopped, duplicate or expired
    error: str
    at: datetime


class World:
    def __init__(self, apps: Sequence[App], now: float) -> None:
        self.time, self.event_loop, self._apps = now, EventLoop(on_this_thread=False), apps
        self.sent, self.runs, self.dead = list[Sent](), list[Ran](), list[DeadLetter]()
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._queues = {job.route.key: job for app in apps for job in app.jobs.values() if isinstance(job, Queued)}
        self.claims = {
            app: Claims(Store(":memory:", app.name, self.now), _HOST, ExitReports(), self, self.now, self.now)
            for app in apps
        }

    def now(self) -> float:
        return self.time

    def set(self, lease: object, ends: float | None) -> None:
        """Stands in for the lease timer. A sandbox never kills a run."""

    def close(self) -> None:
        self.event_loop.stop()
        for claims in self.claims.values():
            claims.store.close()

    def at(self, when: float, step: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (max(when, self.time), next(self._order), step))

    def run_until(self, end: float) -> None:
        for _ in range(MOST_STEPS):
            if not self._agenda or self._agenda[0][0] > end:
                self.time = end
                return
            self.time, _, step = heapq.heappop(self._agenda)
            step()
        raise PerennialError(
            f"The sandbox took {MOST_STEPS:,} steps. Advance by less, or end the job that sends itself."
        )

    def send(self, messages: Iterable[tuple[Route, Message]]) -> None:
        for route, message in messages:
            if message.type in (LETTER, LETTER_2):
                self.dead.append(DeadLetter.unpack(message))
                continue
            envelope = Envelope.unpack(message, self.time)
            due = datetime.fromtimestamp(envelope.due, UTC) if envelope.due else None
            jobs: list[Queued[Any, Any]]
            if route.exchange == EVENTS:
                jobs = [job for app in self._apps for job in app.subscribers(route.key)]
                self.sent.append(
                    Sent(route.key, arguments.parse(envelope.body), envelope.id, due, envelope.headers or {})
                )
            elif isinstance(job := (jobs := [self._queues[route.key]])[0], Task):
                self.sent.append(
                    Sent(
                        job.name,
                        job.signature.decode(envelope.body, envelope.types),
                        envelope.id,
                        due,
                        envelope.headers or {},
                    )
                )
            for job in jobs:
                self.deliver(job, envelope)

    def deliver(self, job: Queued[Any, Any], envelope: Envelope) -> None:
        self.at(envelope.due, lambda: self.execute(job.app, _Delivery(self, job, envelope)))

    def execute(self, app: App, work: Work) -> None:
        outcome = prepare(work) or work.begin() or work.known_outcome
        work.finish(outcome or contextvars.copy_context().run(call, app, work, self.event_loop.wait_for))
        db = self.claims[app].store.db
        for entry in (entries := outbox.take(db, app.name, 1000)):
            self.send(entry.messages(app.topology, {}, app.dead_hooks, self.time))
        outbox.remove(db, entries)

    def store_letter(self, app: App, letter: DeadLetter) -> None:
        self.send(messages_for(letter, app.topology, app.dead_hooks))

    def report(self, run: Run, outcome: Outcome, then: NextStep) -> None:
        self.runs.append(
            Ran(run.name, run.id, run.attempt, then.kind, outcome.text, datetime.fromtimestamp(self.time, UTC))
        )

    def start(self, job: Loop[Any, Any] | SpareLine[Any, Any]) -> None:
        if isinstance(job, SpareLine):
            self._take_turns(Passes(job, self.claims[job.app], ExitReports(), _Runner(self, job.app)), 0)
        else:
            calendar = job.rules.schedule.follows_calendar
            self.plan(job, anchor(Record(), Orders(), self.time) if calendar else Record())

    def trigger(self, loop: Loop[Any, Any]) -> None:
        """Even one that has not been started. Its schedule does not move."""
        record = Record(slot=self.time, extra=self.time, attempt=1)
        self.at(self.time, lambda: self.execute(loop.app, _Slot(self, loop, record)))

    def _take_turns(self, passes: Passes, wait: float) -> None:
        self.at(self.time + wait, lambda: self._take_turns(passes, passes.turn()))

    def plan(self, loop: Loop[Any, Any], record: Record) -> None:
        if plan := plan_next(loop.rules, record, Orders(), self.time):
            self.at(plan.start, lambda: self.execute(loop.app, _Slot(self, loop, plan.record)))


class _Runner:
    """Where a spare line's rows are run."""

    host, job_queue = _HOST, _JOB_QUEUE

    def __init__(self, world: World, app: App) -> None:
        self._world, self._app = world, app

    def now(self) -> float:
        return self._world.time

    uptime = now

    def perform(self, work: Sequence[Work]) -> bool:
        for each in work:
            self._world.execute(self._app, each)
        return True

    def done(self, work: Work) -> None:
        """Does nothing, since `perform` runs the work itself and has nothing to wait for."""

    def report(self, run: Run, outcome: Outcome, then: NextStep, duration: float | None) -> None:
        self._world.report(run, outcome, then)


class _Delivery(Attempt):
    host = _HOST

    def __init__(self, world: World, job: Queued[Any, Any], envelope: Envelope) -> None:
        super().__init__(job, _JOB_QUEUE, world.claims[job.app], envelope, envelope.token_for(job.name))
        self._world = world

    def now(self) -> float:
        return self._world.time

    def draw(self) -> float:
        return 0

    def end(self, outcome: Outcome, then: NextStep, next: Envelope | DeadLetter | None) -> None:
        self._world.report(self.run, outcome, then)
        if isinstance(next, Envelope):
            self._world.deliver(self.job, next)
        elif next:
            self._world.store_letter(self.job.app, next)


class _Slot(Work):
    def __init__(self, world: World, loop: Loop[Any, Any], record: Record) -> None:
        self._world, self._loop, self._record = world, loop, record
        self.timeout, self.retry = loop.timeout, loop.retry
        self.run = Run(loop.name, record.run_id(loop.name), record.attempt, record.slot)

    def call(self) -> object:
        return self._loop.function()

    def finish(self, outcome: Outcome) -> None:
        world, loop = self._world, self._loop
        record, then = conclude(loop.rules, self._record, Orders(), outcome, world.time, 0)
        world.report(self.run, outcome, then)
        if self.observation:
            self.observation.conclude(outcome, then)
        if record.letter and record.letter != self._record.letter:
            world.store_letter(loop.app, letter_for_loop(loop.name, record.letter, _HOST, world.time))
        if record.again or not record.extra:
            world.plan(loop, record)
