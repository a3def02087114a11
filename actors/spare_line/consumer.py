"""Runs a spare line in an actor. Only one of the line's actors at a time reads the user's table. No broker is needed.

If the handler is a tracked task, that task's own actors run the rows that are found. Otherwise the reader runs them.
"""

import logging
import math
import time
from functools import partial
from typing import Any

from actors.errors import UsageError
from actors.formats import LONGEST_ERROR, clip
from actors.jobs import SpareLine
from actors.linux import uptime
from actors.process.consumer import Actor, Consumer
from actors.process.store_keeper import StoreKeeper
from actors.process.work_queue import JobQueue
from actors.protocol.actor_messages import STARTING, ActorUpdate, JobState, LogEntry, State
from actors.protocol.orders import Orders
from actors.spare_line.passes import Passes, Reading, SourceFailed
from actors.store.readers import Reader
from actors.tracked.runner import RowRunner


class SpareLineConsumer(Consumer):
    is_holding = False  # two readers at once do no harm, so reading needs no lease

    def __init__(
        self, actor: Actor, line: SpareLine[Any, Any], keeper: StoreKeeper, siblings: list["SpareLineConsumer"]
    ) -> None:
        """`siblings` lists this actor's spare lines that feed the same task, and this line adds itself to the list.

        If that task is not tracked, the first line in the list runs the rows that any of them finds.
        """
        super().__init__(actor, line.name, line.concurrency)
        self._keeper = keeper
        self._handler = line.handler
        self._handlers_orders = Orders()  # a pause of the handler pauses the line too
        self._step_me = partial(actor.dispatcher.post, self)
        self._passes = Passes(line, keeper.db, time.time, uptime)
        self._reader = Reader(keeper.db, line.name, actor.assignment.id, uptime)
        self._readings = JobQueue(line.name, self.job_queue.index, 1)
        self._reading: Reading | None = None
        self._error = ""
        self._failed_at = 0.0
        self._may_run = False
        self._siblings = siblings
        runs_rows = not (siblings or line.handler.is_tracked)
        siblings.append(self)
        self._rows = RowRunner(actor, keeper, line.handler, self.job_queue, self._step_me) if runs_rows else None
        keeper.parts += [self, self._rows] if self._rows else [self]

    # The dispatcher

    def apply_update(self, update: ActorUpdate) -> bool:
        handler = self._handler.name
        if handler in update.orders:
            self._handlers_orders = self._handlers_orders.merge(update.orders[handler])
        if self._rows and handler in update.due:
            self._rows.wake_up()
        if self._rows and update.timed_out:
            self._rows.time_out(update.timed_out)
        return super().apply_update(update) or handler in update.orders

    def step(self) -> float:
        is_paused = self.orders.paused or self._handlers_orders.paused
        problem = self._keeper.problem or self.held or ""
        could_run = self._may_run
        self._may_run = not (self.leaving or is_paused or problem)
        if could_run != self._may_run:
            self._keeper.nudge()
        is_accepting = any(line._may_run and line._reader.is_reading for line in self._siblings)
        wake = self._rows.dispatch(is_accepting=is_accepting) if self._rows else math.inf
        if self is not self._siblings[0]:
            self._siblings[0]._step_me()
        self._show_state(is_paused, problem or (self._rows.refusal if self._rows else ""))
        return wake

    def _show_state(self, is_paused: bool, problem: str) -> None:
        active = self._reader.is_reading
        state = State.PAUSED if is_paused else State.HELD if problem else State.IDLE if active else State.STANDBY
        if problem == STARTING:
            state, problem = State.CONNECTING, ""
        elif state == State.IDLE and self._error:
            state, problem = State.FAILING, self._error
        behind = round(self._passes.behind) if active else None
        me = self.actor.assignment
        self.report(JobState(self.name, me.id, me.host, state, problem, active, behind=behind))

    @property
    def finished(self) -> bool:
        is_reading = self._reading is not None and self._reading.outcome is None
        return self.leaving and not (self._may_run or is_reading) and (not self._rows or self._rows.is_idle)

    # The store's thread

    def tend(self) -> float:
        before = self._to_show
        try:
            wake = self._advance_reading()
        except (SourceFailed, UsageError) as error:
            self._note_failure(error)
            wake = 0
        if self._passes.read_at > self._failed_at:
            self._error = ""
        if before != self._to_show:
            self._step_me()
        return wake

    @property
    def _to_show(self) -> object:
        """What the line's status depends on. When this changes, the dispatcher must report again."""
        return self._reader.is_reading, self._error, round(self._passes.behind)

    def _advance_reading(self) -> float:
        """Stores the rows from the last read of the user's table, and starts the next read if one is due.

        Returns the uptime at which to be called again.
        """
        if self._reading and self._reading.outcome:
            if self._reading.outcome.kind != "interrupted":
                self._hand_on(self._passes.take_in(self._reading))
            self._reading = None
        if not self._may_run:
            self._reader.give_up()
            return math.inf
        self._reader.keep()
        if self._reader.is_reading and not self._reading:
            self._start_reading_if_due()
        is_waiting = self._reader.is_reading and not self._reading
        return min(self._reader.due, self._passes.due if is_waiting else math.inf)

    def _start_reading_if_due(self) -> None:
        reading = self._passes.plan_reading(self._readings)
        if reading:
            self._reading = reading
            reading.on_end = self._on_read
            self.actor.work_queue.put(self._readings, [reading])

    def _on_read(self) -> None:
        self._keeper.nudge()
        self._step_me()

    def _hand_on(self, added: int) -> None:
        """Wakes whoever runs the rows that have just been added."""
        if added and self._handler.is_tracked:
            self.actor.reporter.count(self.name, "handed on", added)
        if added and (runner := self._siblings[0]._rows):
            runner.wake_up()
        elif added:
            self.actor.supervisor.wake([self._handler.name])

    def _note_failure(self, error: Exception) -> None:
        text = clip(f"{error} (the cursor stays)", LONGEST_ERROR)
        if text != self._error:
            trace = error.traceback if isinstance(error, SourceFailed) else ""
            self.actor.supervisor.say(LogEntry("failed", self.name, text, logging.ERROR, traceback=trace))
        self._error = text
        self._failed_at = uptime()
        self._reading = None
        self._passes.put_off()

    def on_store_away(self) -> None:
        """Nothing to do: the rows that have been read are stored once the store is back."""
