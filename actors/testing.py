"""Runs an app's jobs in a test, with no broker and no process, under the real retry and key rules."""

import contextvars
import heapq
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from actors.declare.app import App
from actors.declare.context import Run
from actors.declare.jobs import Loop, Queued, SpareLine, Task
from actors.errors import PerennialError, UsageError
from actors.io.store import Store
from actors.rules import arguments, loop_plan
from actors.rules.durations import Duration, seconds
from actors.rules.messages import LETTER, DeadLetter, Envelope, Message
from actors.rules.records import Orders, Record
from actors.rules.retry import Outcome, Sequel
from actors.rules.topology import EVENTS, Route
from actors.rules.verdicts import Verdicts
from actors.runtime.calling import call, call_start_hooks
from actors.runtime.claims import Claims
from actors.runtime.desk import Tray, Work
from actors.runtime.event_loop import EventLoop
from actors.runtime.handling import Attempt
from actors.runtime.letters import letter_for_loop
from actors.runtime.spare_passes import Passes

__all__ = ["Ran", "Sandbox", "Sent"]

MOST_STEPS = 100_000
_TRAY = Tray("", 0, 1)


@dataclass(frozen=True)
class Sent:
    """A task that was sent, or an event that was published."""

    name: str
    arguments: dict[str, Any]  # as the task gets them; an event's are plain JSON
    id: str
    due: datetime | None


@dataclass(frozen=True)
class Ran:
    job: str
    id: str
    attempt: int
    outcome: str  # succeeded, retried, dead, snoozed, stopped or duplicate
    error: str
    at: datetime


class Sandbox:
    """While it is entered, the apps' sends come here. Nothing runs until `drain` or `advance`."""

    def __init__(self, *apps: App, now: datetime | None = None, on_start: bool = True) -> None:
        if not apps or not all(isinstance(app, App) for app in apps):
            raise UsageError("Sandbox takes one app or more, as in Sandbox(app).")
        if now is not None and now.utcoffset() is None:
            raise UsageError(f"now={now} has no time zone. Give an aware datetime.")
        self.sent: list[Sent] = []
        self.runs: list[Ran] = []
        self.dead: list[DeadLetter] = []
        self._apps, self._on_start = apps, on_start
        self._world = _World(self, apps, now.timestamp() if now else round(time.time(), 3))

    def __enter__(self) -> Self:
        self._outlets = [app.outlet for app in self._apps]
        for app in self._apps:
            app.outlet = self._world
        try:
            for app in self._apps if self._on_start else ():
                call_start_hooks(app, self._world.event_loop.wait_for)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for app, outlet in zip(self._apps, self._outlets, strict=True):
            app.outlet = outlet
        self._world.close()

    @property
    def now(self) -> datetime:
        """The sandbox's clock. The `time` and `datetime` modules are left alone."""
        return datetime.fromtimestamp(self._world.time, UTC)

    def start(self, job: Loop[Any, Any] | SpareLine[Any, Any]) -> None:
        """Loops and spare lines run only once they are started."""
        if not isinstance(job, Loop | SpareLine) or job.app not in self._apps:
            raise UsageError(f"{job!r} is not a loop or a spare line of the sandbox's apps.")
        self._world.start(job)

    def drain(self) -> None:
        """Runs all that is due now, and all that this sends in turn."""
        self.advance(0)

    def advance(self, duration: Duration) -> None:
        """Moves the clock, and runs each thing as its time comes."""
        self._world.run_until(self._world.time + seconds(duration, "duration", least=0))


class _World:
    """Stands in for the broker, the store and an actor."""

    host, tray = "sandbox", _TRAY

    def __init__(self, sandbox: Sandbox, apps: Sequence[App], now: float) -> None:
        self.time, self.event_loop, self._sandbox, self._apps = now, EventLoop(on_this_thread=False), sandbox, apps
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._queues = {job.route.key: job for app in apps for job in app.jobs.values() if isinstance(job, Queued)}
        self.claims = {
            app: Claims(Store(":memory:", app.name), "sandbox", Verdicts(), self, self.now, self.now) for app in apps
        }

    def now(self) -> float:
        return self.time

    uptime = now

    def set(self, lease: object, ends: float | None) -> None:
        """Nothing is killed here."""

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
            if message.type == LETTER:
                self._sandbox.dead.append(DeadLetter.unpack(message))
                continue
            envelope = Envelope.unpack(message, self.time)
            due = datetime.fromtimestamp(envelope.due, UTC) if envelope.due else None
            jobs: list[Queued[Any, Any]]
            if route.exchange == EVENTS:
                jobs = [job for app in self._apps for job in app.subscribers(route.key)]
                self._sandbox.sent.append(Sent(route.key, arguments.parse(envelope.body), envelope.id, due))
            elif isinstance(job := (jobs := [self._queues[route.key]])[0], Task):
                self._sandbox.sent.append(Sent(job.name, job.signature.decode(envelope.body), envelope.id, due))
            for job in jobs:
                self.deliver(job, envelope)

    def deliver(self, job: Queued[Any, Any], envelope: Envelope) -> None:
        self.at(envelope.due, lambda: self.execute(job.app, _Delivery(self, job, envelope)))

    def execute(self, app: App, work: Work) -> None:
        work.finish(work.begin() or contextvars.copy_context().run(call, app, work, self.event_loop.wait_for))
        store = self.claims[app].store
        for letter in store.take_letters(self.time):
            store.forget_letters([letter.id])
            self.send(app.burial(letter))

    def report(self, run: Run, outcome: Outcome, then: Sequel, *_: object) -> None:
        self._sandbox.runs.append(Ran(run.name, run.id, run.attempt, then.kind, outcome.text, self._sandbox.now))

    def start(self, job: Loop[Any, Any] | SpareLine[Any, Any]) -> None:
        if isinstance(job, SpareLine):
            self._take_turns(Passes(job, self.claims[job.app], Verdicts(), _Bench(self, job.app)), 0)
        else:
            calendar = job.rules.schedule.follows_calendar
            self.plan(job, loop_plan.anchor(Record(), Orders(), self.time) if calendar else Record())

    def _take_turns(self, passes: Passes, wait: float) -> None:
        self.at(self.time + wait, lambda: self._take_turns(passes, passes.turn()))

    def plan(self, loop: Loop[Any, Any], record: Record) -> None:
        if plan := loop_plan.plan(loop.rules, record, Orders(), self.time):
            self.at(plan.start, lambda: self.execute(loop.app, _Slot(self, loop, plan.record)))


class _Bench:
    def __init__(self, world: _World, app: App) -> None:
        self._world, self._app = world, app
        self.host, self.tray = world.host, world.tray

    def now(self) -> float:
        return self._world.time

    uptime = now

    def perform(self, work: Sequence[Work]) -> bool:
        for each in work:
            self._world.execute(self._app, each)
        return True

    def done(self, work: Work) -> None:
        """`perform` does not wait for anyone."""

    def report(self, run: Run, outcome: Outcome, then: Sequel, duration: float | None) -> None:
        self._world.report(run, outcome, then)


class _Delivery(Attempt):
    host = _World.host

    def __init__(self, world: _World, job: Queued[Any, Any], envelope: Envelope) -> None:
        super().__init__(job, _TRAY, world.claims[job.app], envelope, None)
        self._world = world

    def now(self) -> float:
        return self._world.time

    def draw(self) -> float:
        return 0

    def report(self, outcome: Outcome, then: Sequel) -> None:
        self._world.report(self.run, outcome, then)

    def wait(self, envelope: Envelope) -> None:
        self._world.deliver(self.job, envelope)

    def end(self, letter: DeadLetter | None) -> None:
        if letter:
            self._world.send(self.job.app.burial(letter))


class _Slot(Work):
    def __init__(self, world: _World, loop: Loop[Any, Any], record: Record) -> None:
        self._world, self._loop, self._record = world, loop, record
        self.timeout, self.retry = loop.timeout, loop.retry
        self.run = Run(loop.name, record.run_id(loop.name), record.attempt, record.slot)

    def call(self) -> object:
        return self._loop.function()

    def finish(self, outcome: Outcome) -> None:
        world, loop = self._world, self._loop
        record, then = loop_plan.conclude(loop.rules, self._record, Orders(), outcome, world.time, 0)
        world.report(self.run, outcome, then)
        if record.letter and record.letter != self._record.letter:
            world.send(loop.app.burial(letter_for_loop(loop.name, record.letter, world.host, world.time)))
        world.plan(loop, record)
