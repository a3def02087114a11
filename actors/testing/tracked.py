"""Stands in for the actor that runs a task's rows. It claims one at a time, when the sandbox's clock comes to it."""

import math
from functools import partial
from typing import TYPE_CHECKING

from actors.jobs import Task
from actors.process.work_queue import JobQueue
from actors.retry import NextStep, Outcome
from actors.run import Run
from actors.store import tables
from actors.store.rows import Write
from actors.store.sql import as_json
from actors.tracked import endings
from actors.tracked.attempt import RowAttempt
from actors.tracked.claimer import Claim, Claimer

if TYPE_CHECKING:
    from actors.testing.store import SandboxStore
    from actors.testing.world import World

HOST = "sandbox"
JOB_QUEUE = JobQueue("", 0, 1)


class TrackedActor:
    def __init__(self, world: "World", store: "SandboxStore", task: object) -> None:
        assert isinstance(task, Task)
        self.world, self.store, self.task = world, store, task
        self._claimer = Claimer(task, store.lease, has_races=False)
        self._in_hand: dict[str, _Attempt] = {}
        self._looks: set[float] = set()  # those that are on the agenda

    def look_at(self, when: float) -> None:
        if when < math.inf and when not in self._looks:
            self._looks.add(when)
            self.world.at(when, partial(self._look, when))

    def _look(self, when: float) -> None:
        self._looks.discard(when)
        world, claimed = self.world, self._claimer.claim(1)
        self.store.wake(sorted(claimed.to_wake))
        for run, why, text in claimed.dropped:
            if why != "superseded":
                world.report(self.task.app, Run(self.task.name, run.id, run.attempt), Outcome(why, text), NextStep(why))
        claims = [*(Claim(row, claimed.now) for row in claimed.to_key), *claimed.runs]
        # SQLite may read a time as the number just beside it.
        least = world.time if claims or claimed.next_due <= claimed.now else math.nextafter(world.time, math.inf)
        self.look_at(least if claims else max(claimed.next_due, least))
        for claim in claims:
            attempt = self._in_hand[claim.row.id] = _Attempt(self, claim)
            if claim.start > claimed.now:
                world.at(claim.start, partial(world.execute, self.task.app, attempt))
            else:
                world.execute(self.task.app, attempt)

    def write(self, write: Write) -> None:
        stored = endings.store(self.store.db, self.task.terms, HOST, [write])
        del self._in_hand[write.row.id]
        self.store.wake(sorted(stored.to_wake))
        self.look_at(self.world.time)

    def show_progress(self) -> None:
        attempts = self._in_hand.items()
        if batch := [
            {"id": id, "progress": as_json(each.run._progress)} for id, each in attempts if each.run._progress
        ]:
            values = {"job": self.task.name, "owner": HOST, "ids": list(self._in_hand)}
            self.store.db.execute(tables.runs.SHOW_PROGRESS, batch=batch, **values)

    def note_cancels(self) -> None:
        if self._in_hand:
            values = {"job": self.task.name, "owner": HOST, "ids": list(self._in_hand)}
            for id, _, is_cancelled in self.store.db.execute(tables.runs.STILL_HELD, **values):
                self._in_hand[id].run._cancelled = bool(is_cancelled)


class _Attempt(RowAttempt):
    host = HOST

    def __init__(self, actor: TrackedActor, claim: Claim) -> None:
        super().__init__(actor.task, JOB_QUEUE, claim)
        self._actor = actor

    def now(self) -> float:
        return self._actor.world.time

    def draw(self) -> float:
        return 0

    def changed(self, write: Write, outcome: Outcome, then: NextStep) -> None:
        if then.kind != "postponed":
            self._actor.world.report(self.job.app, self.run, outcome, then)
        self._actor.write(write)
