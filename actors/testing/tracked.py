"""Stands in for a tracked task's actor. It claims one row at a time, when the sandbox's clock comes to it."""

import math
from functools import partial
from typing import TYPE_CHECKING

from actors.broker.messages import Envelope
from actors.jobs import Task
from actors.process.work_queue import JobQueue
from actors.retry import NextStep, Outcome
from actors.store.keys import LEASE
from actors.tracked import holders, intake
from actors.tracked.attempt import KEYED, RowAttempt, ending_of, envelope_of
from actors.tracked.claimer import Claimer
from actors.tracked.rows import Change, Row, write

if TYPE_CHECKING:
    from actors.testing.store import SandboxStore
    from actors.testing.world import World

HOST = "sandbox"
JOB_QUEUE = JobQueue("", 0, 1)


class TrackedActor:
    def __init__(self, world: "World", store: "SandboxStore", task: object) -> None:
        assert isinstance(task, Task)
        self.world, self.store, self.task = world, store, task
        self._claimer = Claimer(store.db, task, HOST)
        holders.renew(store.db, task.app.name, HOST, LEASE)
        self._in_hand: dict[str, _Attempt] = {}
        self._looks: set[float] = set()  # those that are on the agenda

    def look_at(self, when: float) -> None:
        if when < math.inf and when not in self._looks:
            self._looks.add(when)
            self.world.at(when, partial(self._look, when))

    def _look(self, when: float) -> None:
        self._looks.discard(when)
        world, found = self.world, self._claimer.claim(1, 1)
        self._pass_on_wake_ups()
        if not found.rows:
            # SQLite may read our clock as the number just below it.
            least = world.time if found.next_due <= found.now else math.nextafter(world.time, math.inf)
            self.look_at(max(found.next_due, least))
        for row, start in found.rows:
            attempt = self._in_hand[row.id] = _Attempt(self, row)
            self.look_at(world.time)
            if start > found.now:
                world.at(start, partial(world.execute, self.task.app, attempt))
            else:
                world.execute(self.task.app, attempt)

    def write(self, row: Row, change: Change | None) -> None:
        keys = {key for key in (row.key, change.key if change else None) if key is not None}
        self._claimer.write([] if change else [row.id], [change] if change else [], keys)
        del self._in_hand[row.id]
        self._pass_on_wake_ups()
        self.look_at(self.world.time)

    def _pass_on_wake_ups(self) -> None:
        jobs, self._claimer.to_wake = self._claimer.to_wake, set()
        self.store.wake(sorted(jobs))

    def show_progress(self) -> None:
        if news := {id: write(each.run._progress) for id, each in self._in_hand.items() if each.run._progress}:
            self._claimer.show_progress(news)

    def note_cancels(self) -> None:
        for id in self._claimer.review(self._in_hand) if self._in_hand else ():
            self._in_hand[id].run._cancelled = True


def take_in(world: "World", store: "SandboxStore", task: "Task[..., object]", envelope: Envelope) -> None:
    """For a message that comes through a tracked task's queue."""
    intake.store(store.db, task.app.name, task.name, [envelope.pack()], HOST, world.time)
    store.wake([task.name])


class _Attempt(RowAttempt):
    host = HOST

    def __init__(self, actor: TrackedActor, row: Row) -> None:
        self._actor, ending = actor, ending_of(row, actor.world.time)
        super().__init__(actor.task, JOB_QUEUE, actor.store.claims, envelope_of(row), row.token, ending)
        self.bind(row)

    def now(self) -> float:
        return self._actor.world.time

    store_time = now

    def draw(self) -> float:
        return 0

    def changed(self, change: Change | None, outcome: Outcome, then: NextStep) -> None:
        if then.kind != "postponed":
            self._actor.world.report(self.run, outcome, then)
        elif outcome is not KEYED:  # a run that is waiting for another holds its key
            change = self.row.unchanged()
            change.due = self.now() + outcome.wait
        self._actor.write(self.row, change)
