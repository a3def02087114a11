"""Stands in for the broker, the store and an actor, in simulated time."""

import asyncio
import contextlib
import contextvars
import heapq
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from actors import arguments
from actors.app import App
from actors.client import tracking, writing
from actors.client.runs import NewRun
from actors.definitions import AppDefinition, Job, Queued, TaskDefinition, in_thread
from actors.errors import PerennialError, UsageError
from actors.jobs import Loop, SpareLine, Task
from actors.messages.envelope import LETTER, LETTER_2, DeadLetter, Envelope, Message
from actors.messages.topology import EVENTS, Route
from actors.process.calling import call, prepare
from actors.process.threads import EventLoop
from actors.process.work_queue import Work
from actors.protocol.letters import letter_for_loop, messages_for
from actors.protocol.loop_record import Record
from actors.protocol.orders import Orders
from actors.retry import NextStep, Outcome
from actors.run import RUN, ManagedRun
from actors.scheduling.plan import anchor, conclude, plan_next
from actors.spare_line.passes import Passes
from actors.store import once
from actors.store.keys import KEEP_KEYS
from actors.store.status import RunStatus
from actors.tasks.attempt import TaskAttempt
from actors.testing.store import HOST, JOB_QUEUE, SandboxStore

MOST_STEPS = 100_000
MOST_PAUSES = 10_000  # how often a `wait` with no timeout may move the clock
# Seconds of tolerance at the end of an `advance`, since scheduled times are rounded to the millisecond.
_ROUNDING = 0.00051


@dataclass(frozen=True)
class Sent:
    """A task that was sent, or an event that was published."""

    name: str
    arguments: dict[str, Any]  # as the task gets them; for an event, as plain JSON
    id: str
    due: datetime | None
    headers: dict[str, str]


@dataclass(frozen=True)
class Ran:
    """One run that took place in the sandbox, and how it ended."""

    job: str
    id: str
    attempt: int
    outcome: str  # succeeded, retried, dead, snoozed, suspended, interrupted, stopped, duplicate, expired, cancelled
    error: str
    at: datetime


class World:
    """The sandbox's `Destination`: a simulated clock, and a heap of the steps that are due at each time."""

    def __init__(self, apps: Sequence[App], now: float, *, is_eager: bool = False) -> None:
        self.time = now
        self.event_loop = EventLoop(on_this_thread=False)
        self._apps = apps
        self.sent = list[Sent]()
        self.runs = list[Ran]()
        self.dead = list[DeadLetter]()
        self._steps: list[tuple[float, bool, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._pauses = 0
        self._queues: dict[str, Queued[Any, Any]] = {}
        self._stores: dict[AppDefinition, SandboxStore] = {app: SandboxStore(self, app) for app in apps}
        self.to_interrupt: set[Job[Any, Any]] = set()  # jobs whose next run is asked to end early
        self.to_interrupt_after_steps: set[Job[Any, Any]] = set()
        self.thread: Executor | None = None  # in an async test, the thread that runs sync handlers
        self._is_eager = is_eager
        self._busy = threading.Lock()  # held while jobs or hooks run
        self._errors: list[tuple[str, BaseException]] = []  # handlers' errors by job, for an eager sandbox to raise

    def now(self) -> float:
        return self.time

    def store(self, app: AppDefinition) -> SandboxStore:
        return self._stores[app]

    def take_commits(self) -> None:
        for store in self._stores.values():
            store.take_commits()

    def close(self) -> None:
        self._is_eager = False
        try:
            self.take_commits()
        finally:
            self.event_loop.stop()
            for store in self._stores.values():
                store.close()

    def wait(self, task: TaskDefinition[Any, Any], id: str, limit: float) -> RunStatus[Any]:
        began = self.time
        while not (status := tracking.status(task, id)).has_ended:
            self.sleep(self._pause(task, id, self.time - began, limit))
        return status

    async def wait_async(self, task: TaskDefinition[Any, Any], id: str, limit: float) -> RunStatus[Any]:
        began = self.time
        while not (status := await in_thread(task.app, partial(tracking.status, task, id))).has_ended:
            await self.sleep_async(self._pause(task, id, self.time - began, limit))
        return status

    def _pause(self, task: TaskDefinition[Any, Any], id: str, waited: float, limit: float) -> float:
        """How long `wait` should sleep before it checks the run again: until the next step is due."""
        if (left := limit - waited) <= 0:
            raise tracking.timed_out(task, id, limit)
        self.take_commits()
        self._pauses = self._pauses + 1 if waited else 0
        if left == math.inf and not self._steps:
            raise TimeoutError("the run has not ended, and the sandbox has nothing left to run")
        if left == math.inf and self._pauses >= MOST_PAUSES:
            raise TimeoutError(
                f"the run has not ended, though the sandbox has moved its clock {MOST_PAUSES:,} times."
                " To wait for longer, give a timeout="
            )
        left = max(left, math.ulp(self.time))  # any less would not move the clock
        return min(left, self._steps[0][0] - self.time) if self._steps else left

    def sleep(self, seconds: float) -> None:
        if self._is_on_the_event_loop():
            raise UsageError("wait() would block the event loop that the sandbox needs. Await wait_async().")
        self.run_until(self.time + seconds)

    async def sleep_async(self, seconds: float) -> None:
        if not self._is_on_the_event_loop():
            self.sleep(seconds)
            return
        thread = None if RUN.get() else self.thread  # during a run, that thread is blocked waiting for this call
        await asyncio.get_running_loop().run_in_executor(thread, contextvars.copy_context().run, self.sleep, seconds)

    def _is_on_the_event_loop(self) -> bool:
        try:
            return asyncio.get_running_loop() is self.event_loop.get()
        except RuntimeError:
            return False

    def at(self, when: float, step: Callable[[], None], *, last: bool = False) -> None:
        """Schedules a step. `last` puts it after all others that are due at that time."""
        heapq.heappush(self._steps, (max(when, self.time), last, next(self._order), step))

    def after_send(self) -> None:
        """In an eager sandbox, runs all that is due. It does nothing inside a run or a hook, whose sends run later."""
        if not self._is_eager or self._busy.locked():
            return
        self.take_commits()  # check for commits here, since some connections work only on the thread that made them
        if not self._is_due(self.time):
            return
        if self._is_on_the_event_loop():
            self._run_beside_the_event_loop()
        else:
            self._run_on_the_handlers_thread()

    async def after_send_async(self) -> None:
        if self._is_eager and not self._busy.locked():
            await asyncio.to_thread(self.after_send)

    def _run_on_the_handlers_thread(self) -> None:
        if self.thread:
            self.thread.submit(contextvars.copy_context().run, self.run_until, self.time).result()
        else:
            self.run_until(self.time)

    def _run_beside_the_event_loop(self) -> None:
        """Runs what is due on a temporary event loop, since a sync `send` is blocking the test's own."""
        blocked = self.event_loop
        self.event_loop = EventLoop(on_this_thread=False)
        try:
            self._run_on_the_handlers_thread()
        finally:
            self.event_loop.stop()
            self.event_loop = blocked

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """Marks the sandbox as running jobs or hooks. At the end, an eager sandbox raises the first handler's error.

        These blocks nest when a handler waits for another run. Only the outermost one raises.
        """
        if not self._busy.acquire(blocking=False):
            yield
            return
        try:
            yield
        finally:
            errors = self._errors
            self._errors = []
            self._busy.release()
        if errors:
            (_, first), *others = errors
            if others:
                first.add_note(f"More runs have failed since, of {', '.join(sorted({job for job, _ in others}))}.")
            raise first

    def _is_due(self, end: float) -> bool:
        return bool(self._steps) and self._steps[0][0] <= end + _ROUNDING

    def run_until(self, end: float) -> None:
        with self.busy():
            self._take_steps(end)

    def _take_steps(self, end: float) -> None:
        for _ in range(MOST_STEPS):
            self.take_commits()
            if not self._is_due(end):
                self.time = max(self.time, end)  # a step may have moved the clock past `end`
                return
            self.time, _, _, step = heapq.heappop(self._steps)
            step()
        raise PerennialError(
            f"The sandbox took {MOST_STEPS:,} steps. Advance by less, or end the job that sends itself."
        )

    def add_run(self, task: TaskDefinition[Any, Any], run: NewRun) -> None:
        writing.adding(task, [run]).perform(None, "send")

    async def add_run_async(self, task: TaskDefinition[Any, Any], run: NewRun) -> None:
        await asyncio.to_thread(self.add_run, task, run)

    async def send_async(self, outgoing: tuple[Route, Message]) -> None:
        await asyncio.to_thread(self.send, [outgoing])

    def send(self, messages: Iterable[tuple[Route, Message]]) -> None:
        for route, message in messages:
            if message.type in (LETTER, LETTER_2):
                self.dead.append(DeadLetter.unpack(message))
                continue
            envelope = Envelope.unpack(message, self.time)
            if route.exchange == EVENTS:
                self._note(route.key, arguments.parse(envelope.body), envelope)
                for job in (job for app in self._apps for job in app.subscribers(route.key)):
                    self.deliver(job, envelope)
            else:
                reader = self._reader_of(route.key)
                self.note_sent(reader, envelope)
                self.deliver(reader, envelope)

    def _reader_of(self, queue: str) -> Queued[Any, Any]:
        if queue not in self._queues:  # a test may import more jobs at any time
            jobs = (job for app in self._apps for job in app.jobs.values())
            self._queues = {job.route.key: job for job in jobs if isinstance(job, Queued)}
        return self._queues[queue]

    def note_sent(self, job: Job[Any, Any], envelope: Envelope) -> None:
        if isinstance(job, Task):
            self._note(job.name, job.signature.decode(envelope.body, envelope.types), envelope)

    def _note(self, name: str, given: dict[str, Any], envelope: Envelope) -> None:
        due = datetime.fromtimestamp(envelope.due, UTC) if envelope.due else None
        self.sent.append(Sent(name, given, envelope.id, due, envelope.headers or {}))

    def deliver(self, job: Queued[Any, Any], envelope: Envelope) -> None:
        if isinstance(job, Task) and job.is_tracked:
            self.store(job.app).take_in(job, envelope)
        else:
            self.at(envelope.due, lambda: self.execute(job.app, _Delivery(self, job, envelope)))

    def execute(self, app: AppDefinition, work: Work) -> None:
        """Runs one piece of work to its end, as an actor's worker would."""
        outcome = prepare(work)
        if not outcome and (asked := work.claim_key()):
            outcome = asked.result()
        outcome = outcome or work.known_outcome
        if not outcome and (job := app.jobs[work.run.name]) in self.to_interrupt:
            self.to_interrupt.remove(job)
            work.run.ask_to_give_way()
        errors = [work.prepare_error] if work.prepare_error else []
        work.on_error = errors.append
        outcome = outcome or contextvars.copy_context().run(call, app, work, self.event_loop.wait_for)
        if self._is_eager and errors and outcome.kind in ("failed", "rejected"):
            self._errors.append((work.run.name, errors[0]))
        work.finish(outcome)
        self.store(app).relay()

    def store_letter(self, app: AppDefinition, letter: DeadLetter) -> None:
        self.send(messages_for(letter, app.topology, app.dead_hooks))

    def report(self, app: AppDefinition, run: ManagedRun, outcome: Outcome, then: NextStep) -> None:
        if run.has_records_to_settle(then.kind):
            once.settle(self.store(app).db, run.name, [run.id], getattr(app.jobs[run.name], "keep_keys", KEEP_KEYS))
        self.runs.append(
            Ran(run.name, run.id, run.attempt, then.kind, outcome.text, datetime.fromtimestamp(self.time, UTC))
        )

    def start(self, job: Loop[Any, Any] | SpareLine[Any, Any]) -> None:
        if isinstance(job, SpareLine):
            self.at(self.time, partial(self._read, job, Passes(job, self.store(job.app).db, self.now, self.now)))
        else:
            waits = job.rules.schedule.waits_for_first_slot
            self.plan(job, anchor(Record(), Orders(), self.time) if waits else Record())

    def trigger(self, loop: Job[Any, Any]) -> None:
        """Runs a loop once, even if it has not been started. Its schedule does not move."""
        assert isinstance(loop, Loop)
        record = Record(slot=self.time, extra=self.time, attempt=1)
        self.at(self.time, lambda: self.execute(loop.app, _Slot(self, loop, record)))
        self.after_send()

    def _read(self, line: SpareLine[Any, Any], passes: Passes) -> None:
        """Runs one poll of a spare line, and schedules the next."""
        if reading := passes.plan_reading(JOB_QUEUE):
            self.execute(line.app, reading)
            if passes.take_in(reading):
                self.store(line.app).wake([line.handler.name])
        self.at(passes.due, partial(self._read, line, passes))

    def plan(self, loop: Loop[Any, Any], record: Record) -> None:
        """Schedules the loop's next run."""
        if plan := plan_next(loop.rules, record, Orders(), self.time):
            self.at(plan.start, lambda: self.execute(loop.app, _Slot(self, loop, plan.record)))


class _Delivery(TaskAttempt):
    """An attempt at an untracked task."""

    host = HOST

    def __init__(self, world: World, job: Queued[Any, Any], envelope: Envelope) -> None:
        super().__init__(job, JOB_QUEUE, world.store(job.app).keys, envelope, envelope.token_for(job.name))
        self._world = world

    def now(self) -> float:
        return self._world.time

    def draw(self) -> float:
        return 0

    def end(self, outcome: Outcome, then: NextStep, next: Envelope | DeadLetter | None) -> None:
        self._world.report(self.job.app, self.run, outcome, then)
        if isinstance(next, Envelope):
            self._world.deliver(self.job, next)
        elif next:
            self._world.store_letter(self.job.app, next)


class _Slot(Work):
    """A run of a loop."""

    def __init__(self, world: World, loop: Loop[Any, Any], record: Record) -> None:
        self._world = world
        self._loop = loop
        self._record = record
        self.timeout = loop.timeout
        self.retry = loop.retry
        self.run = ManagedRun(loop.name, record.run_id(loop.name), record.attempt, record.slot)

    def call(self) -> object:
        return self._loop.function()

    def finish(self, outcome: Outcome) -> None:
        world = self._world
        loop = self._loop
        record, then = conclude(loop.rules, self._record, Orders(), outcome, world.time, 0)
        world.report(loop.app, self.run, outcome, then)
        if self.observation:
            self.observation.conclude(outcome, then)
        if record.letter and record.letter != self._record.letter:
            world.store_letter(loop.app, letter_for_loop(loop.name, record.letter, HOST, world.time))
        if record.again or not record.extra:
            world.plan(loop, record)
