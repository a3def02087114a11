"""Connects a tracked task's state machine to its rows, as `tasks/consumer.py` does to a queue. It decides nothing."""

import math
import threading
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from actors.durations import Now
from actors.jobs import Task
from actors.process.consumer import Actor
from actors.process.linux import uptime
from actors.protocol.actor_messages import ActorUpdate
from actors.protocol.queries import FOLLOWED_UP
from actors.protocol.run_table import RunTable
from actors.retry import SUCCEEDED, NextStep, Outcome
from actors.store.claims import Claims
from actors.tasks.driver import Driver
from actors.tasks.machine import Ack, Action, Delivery, GiveBack
from actors.tracked.attempt import KEYED, RowAttempt, ending_of, envelope_of
from actors.tracked.intake import Intake
from actors.tracked.rows import Change, Row

if TYPE_CHECKING:
    from actors.tracked.keeper import RunKeeper

_NEVER_SILENT = Now(0, math.inf)  # a store that does not answer raises, so there is no silence to check
CANCEL_GRACE = 5.0  # how long a cancelled run sees `stopping` before it is stopped


@dataclass(slots=True, eq=False)
class Held:
    """A row that this actor has claimed, until what became of it has been written."""

    row: Row
    wait: float  # until it may start, from when it was claimed
    attempt: "_Attempt | None" = None
    change: Change | None = None  # none is needed for a plain success
    cancelled_at: float = math.inf
    progress: object = None  # as it was last written
    written: threading.Event | None = None


class _Attempt(RowAttempt):
    _took_up = math.inf

    def __init__(self, consumer: "TrackedConsumer", delivery: Delivery, held: Held) -> None:
        claims = consumer.claims if consumer.job.once_per else None
        super().__init__(consumer.job, consumer.job_queue, claims, delivery.envelope, delivery.token, delivery.ending)
        self._consumer, self.delivery, self._held, self.host = consumer, delivery, held, consumer.host
        self.bind(held.row)
        held.attempt, self.run._cancelled = self, held.cancelled_at < math.inf

    def store_time(self) -> float:
        return uptime() + self._consumer.clock_offset

    def begin(self) -> Outcome | None:
        self._took_up = uptime()
        return super().begin()

    def note(self, outcome: Outcome, runs: RunTable) -> None:
        super().note(outcome, runs)
        if outcome is SUCCEEDED and self.result is None:
            runs.finished.add(self.token)
        elif outcome is SUCCEEDED:
            self.blocks = True  # it waits until the result is stored, since the worker's next run may kill the actor
        elif outcome.kind in FOLLOWED_UP and not (self.known_outcome or self.run._cancelled):
            self._consumer.actor.supervisor.ending(self.token, self.ending_for(outcome))

    def changed(self, change: Change | None, outcome: Outcome, then: NextStep) -> None:
        consumer, held, given = self._consumer, self._held, self.delivery.ending
        del self._held  # which refers to us, so that only the collector of cycles could free the two
        if then.kind == "postponed" and outcome is not KEYED:
            consumer.tell(consumer.machine.postponed, self.delivery, self.run.key)
            return
        if not (given and given.logged):
            consumer.actor.reporter.concluded(consumer.name, self.run, outcome, then, self.duration)
        held.change, seconds = change, max(0, uptime() - self._took_up) if self.claimed else self.duration or 0
        if self.result is not None and outcome is SUCCEEDED:
            held.written = threading.Event()
            consumer.to_write.append(held)
            consumer.keeper.nudge()
            held.written.wait()
        consumer.tell(consumer.machine.ended, self.delivery, None, seconds, urgent=not self.job_queue.waiting)


class TrackedConsumer(Driver):
    """The keeper's thread does its talking to the store, and they share the attributes under `For the keeper`."""

    job: Task[Any, Any]
    claims: Claims

    def __init__(self, actor: Actor, job: Task[Any, Any], claims: Claims, keeper: "RunKeeper") -> None:
        super().__init__(actor, job, claims)
        self.keeper, self.intake = keeper, Intake(actor, job, keeper)
        self._by_tag: dict[int, Held] = {}
        self._tag = 0
        self.machine.subscribed(_NEVER_SILENT)
        # For the keeper
        self.room = self.free_workers = 0  # it sets `room` to 0 as it claims, and we set it again once we have the rows
        self.is_claiming = False
        self.look_at = 0.0  # the uptime from which a claim may find something
        self.clock_offset = 0.0  # the store's clock, less our uptime
        self.to_write = deque[Held]()
        self.in_hand: dict[str, Held] = {}
        self.progress = ""

    def apply_update(self, update: ActorUpdate) -> bool:
        if self.name in update.due:
            self.wake_up()
        for held in self._by_tag.values() if update.timed_out else ():
            if held.attempt and held.attempt.token in update.timed_out and (time_out := held.attempt.time_out):
                time_out()
        return super().apply_update(update)

    def wake_up(self) -> None:
        self.look_at = 0
        self.keeper.nudge()

    def claimed(self, rows: list[Held], now: Now) -> None:
        """An event for the machine, from the keeper."""
        self.is_claiming, self.free_workers = False, self.free_workers - len(rows)
        for held, consumer in zip(rows, self.machine.places(), strict=False):
            self._tag += 1
            self._by_tag[self._tag], envelope = held, envelope_of(held.row)
            delivery = Delivery(self._tag, consumer, envelope, held.row.token, ending=ending_of(held.row, now.wall))
            self.machine.claimed(delivery, held.wait, now)

    def attempt_at(self, delivery: Delivery) -> _Attempt:
        return _Attempt(self, delivery, self._by_tag[delivery.tag])

    def step(self) -> float:
        wake = self.step_machine()
        if not self.is_claiming:
            free_workers = self.job.concurrency - len(self._by_tag) + self.machine.set_aside
            has_more, self.free_workers, self.room = free_workers > self.free_workers, free_workers, self.machine.room
            if has_more and self.job.gate:
                self.look_at = 0
        if self.to_write or (self.room and uptime() >= self.look_at):
            self.keeper.nudge()
        # Its runs go on without the broker, so only a queue that fails while the broker is up is shown.
        self.show(self.problem, is_ready=True, warning=self.intake.trouble, progress=self.progress)
        return wake

    def perform(self, action: Action) -> None:
        match action:
            case Ack(through, singly):
                tags = [*(tag for tag in self._by_tag if tag <= through), *singly]
                self.to_write.extend(held for held in map(self._by_tag.pop, tags) if not held.written)
            case GiveBack(tags):
                self._give_back(tags)
            case "resubscribe":
                self._give_back(list(self._by_tag))
                self.machine.subscribed(_NEVER_SILENT)
                self.actor.dispatcher.post(self)

    def _give_back(self, tags: list[int]) -> None:
        for held in map(self._by_tag.pop, tags):
            held.change = held.row.unchanged()
            self.to_write.append(held)

    @property
    def finished(self) -> bool:
        unwritten = (self.in_hand or self.is_claiming) and not self.claims.problem
        return super().finished and not unwritten
