"""Decides whether an actor takes work for a tracked task, and reports the task's state. `runner.py` does the work."""

from functools import partial
from typing import Any

from actors.jobs import Task
from actors.process.consumer import Actor, Consumer
from actors.process.store_keeper import StoreKeeper
from actors.protocol.actor_messages import ActorUpdate
from actors.tracked.intake import Intake
from actors.tracked.runner import RowRunner


class TrackedConsumer(Consumer):
    def __init__(self, actor: Actor, task: Task[Any, Any], keeper: StoreKeeper) -> None:
        super().__init__(actor, task.name, task.concurrency)
        step_me = partial(actor.dispatcher.post, self)
        self._keeper = keeper
        self._rows = RowRunner(actor, keeper, task, self.job_queue, step_me)
        self.intake = Intake(actor, task, keeper, on_rows=self._rows.wake_up, on_trouble=step_me)
        keeper.parts += [self.intake, self._rows]

    def apply_update(self, update: ActorUpdate) -> bool:
        if self.name in update.due:
            self._rows.wake_up()
        if update.timed_out:
            self._rows.time_out(update.timed_out)
        return super().apply_update(update)

    def step(self) -> float:
        problem = self._keeper.problem or self.held or ""
        wake = self._rows.dispatch(is_accepting=not (self.leaving or self.orders.paused or problem))
        # Tracked runs need no broker, so trouble with the task's queue is only a warning, and the job stays ready.
        self.show(
            problem or self._rows.refusal, is_ready=True, warning=self.intake.trouble, progress=self._rows.progress
        )
        return wake

    @property
    def finished(self) -> bool:
        return self.leaving and not self._rows.is_accepting and self._rows.is_idle
