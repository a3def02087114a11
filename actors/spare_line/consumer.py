"""Runs a spare line in an actor, on a thread that needs no broker, while this actor holds the line's lease."""

import logging
import math
import threading
import time
from collections.abc import Sequence
from typing import Any

from actors.errors import StoreUnavailable, UsageError
from actors.formats import LONGEST_ERROR, clip
from actors.jobs import SpareLine
from actors.process.consumer import Actor, Consumer
from actors.process.linux import uptime
from actors.process.threads import spawn
from actors.process.work_queue import Work
from actors.protocol.actor_messages import STARTING, ActorUpdate, JobState, LogEntry
from actors.protocol.orders import Orders
from actors.protocol.states import State
from actors.retry import NextStep, Outcome
from actors.run import Run
from actors.spare_line.passes import Passes, SourceFailed
from actors.store.claims import LINE, Claims


class SpareLineConsumer(Consumer):
    now, uptime = staticmethod(time.time), staticmethod(uptime)

    def __init__(self, actor: Actor, line: SpareLine[Any, Any], claims: Claims) -> None:
        super().__init__(actor, line.name, line.concurrency)
        self.host, self._claims = actor.assignment.host, claims
        self._passes = Passes(line, claims, actor.exit_reports, self)
        self._changed = threading.Condition()
        self._outstanding: set[Work] = set()
        self._left = False
        self._error, self._failed_at = "", 0.0
        self._shown: JobState | None = None
        self._handler, self._handlers_orders = line.handler.name, Orders()
        spawn(line.name, self._run)

    def apply_update(self, update: ActorUpdate) -> bool:
        if self._handler in update.orders:
            self._handlers_orders = self._handlers_orders.merge(update.orders[self._handler])
        return super().apply_update(update) or self._handler in update.orders

    @property
    def _paused(self) -> bool:
        return self.orders.paused or self._handlers_orders.paused

    def step(self) -> float:
        with self._changed:
            self._changed.notify()
        return math.inf

    @property
    def finished(self) -> bool:
        return self._left

    @property
    def _may_run(self) -> bool:
        return not (self.leaving or self.held or self._paused or self._claims.problem)

    def _run(self) -> None:
        claims = self._claims
        while not self.leaving:
            wait = 1.0
            if not self._may_run:
                self._release()
            elif claims.holds(self.name, LINE) or claims.claim(self.name, LINE) is None:
                wait = min(1, self._turn())
            self._show()
            with self._changed:
                if wait and not self.leaving:
                    self._changed.wait(wait)
        self._release()
        self._left = True
        self.actor.dispatcher.post(self)

    def _release(self) -> None:
        if self._claims.holds(self.name, LINE) and not self._claims.problem:
            self._claims.let_go(self.name, LINE, completed=False)

    def _turn(self) -> float:
        try:
            wait = self._passes.turn()
        except StoreUnavailable:
            self._claims.note_failure()
            return 0.5
        except (SourceFailed, UsageError) as error:
            text = clip(f"{error} (the cursor stays)", LONGEST_ERROR)
            if text != self._error:
                trace = error.traceback if isinstance(error, SourceFailed) else ""
                self.actor.supervisor.say(LogEntry("failed", self.name, text, logging.ERROR, traceback=trace))
            self._error, self._failed_at = text, uptime()
            return 0
        if self._passes.read_at > self._failed_at:
            self._error = ""
        return wait

    def perform(self, work: Sequence[Work]) -> bool:
        self._show()
        with self._changed:
            self._outstanding.update(work)
            self.actor.work_queue.put(self.job_queue, work)
            self._changed.wait_for(lambda: not self._outstanding or not self._may_run)
            withdrawn = self.actor.work_queue.withdraw(self.job_queue)
            self._outstanding.difference_update(withdrawn)
            self._changed.wait_for(lambda: not self._outstanding)
        return not withdrawn

    def done(self, work: Work) -> None:
        with self._changed:
            self._outstanding.discard(work)
            if not self._outstanding:
                self._changed.notify()

    def report(self, run: Run, outcome: Outcome, then: NextStep, duration: float | None) -> None:
        self.actor.reporter.concluded(self.name, run, outcome, then, duration)

    def _show(self) -> None:
        active, problem = self._claims.holds(self.name, LINE), self._claims.problem or self.held or ""
        state = State.PAUSED if self._paused else State.HELD if problem else State.IDLE if active else State.STANDBY
        if problem == STARTING:
            state, problem = State.CONNECTING, ""
        elif state == State.IDLE and self._error:
            state, problem = State.FAILING, self._error
        behind = round(self._passes.behind) if active else None
        job_state = JobState(self.name, self.actor.assignment.id, self.host, state, problem, active, behind=behind)
        if job_state != self._shown:
            self._shown = job_state
            self.actor.supervisor.job_state(job_state)
