"""Brings a task's or subscriber's messages from the broker to the desk."""

import heapq
import math
import time
from functools import partial
from typing import Any

from actors.declare.jobs import Queued
from actors.io.link import Link
from actors.io.link_failures import BLOCKED
from actors.io.linux import uptime
from actors.rules import redelivery
from actors.rules.formats import Unreadable
from actors.rules.heartbeats import STARTING, Pulse
from actors.rules.messages import DeadLetter, Envelope, Message, new_id
from actors.rules.prefetch import PATIENCE
from actors.rules.retry import SUCCEEDED, Outcome, Sequel
from actors.rules.topology import rung_for
from actors.rules.verdicts import Fate, Verdict
from actors.runtime.claims import Claims
from actors.runtime.handling import Attempt
from actors.runtime.intake import Intake
from actors.runtime.pump import Actor, Source

_TICK = 0.05
_OVERDUE = (
    "the broker took the message back because its run outlasted the broker's consumer_timeout. Raise consumer_timeout"
    " in rabbitmq.conf, or use RabbitMQ 3.12 or later, where we lift it. The run itself may have finished"
)


class _Delivery(Attempt):
    def __init__(self, source: "TaskSource", intake: Intake, tag: int, envelope: Envelope, outcome: Outcome | None):
        super().__init__(source.job, source.tray, source.claims, envelope, outcome)
        self._source, self.intake, self.tag = source, intake, tag
        self.host = source.actor.assignment.host

    def report(self, outcome: Outcome, then: Sequel) -> None:
        source, intake = self._source, self.intake
        source.actor.reporter.concluded(source.name, self.run, outcome, then, self.duration)
        source.progress += 1
        source.keep_ticking()
        intake.runs += 1
        intake.seconds += self.duration or 0
        intake.size += len(self.envelope.body)
        if outcome is SUCCEEDED and intake is not source.intake and self.receipt == self.token:
            source.actor.pump.post(source, lambda: source.testify({self.token: "returned"}))

    def wait(self, envelope: Envelope) -> None:
        self.intake.forward(self.tag, envelope)

    def end(self, letter: DeadLetter | None) -> None:
        intake = self.intake
        if letter:
            intake.link.publish_or_fail(self._source.actor.app.burial(letter), lambda: intake.ack(self.tag))
        else:
            intake.ack(self.tag, now=not self.tray.waiting)


class TaskSource(Source):
    def __init__(self, actor: Actor, job: Queued[Any, Any], claims: Claims | None) -> None:
        super().__init__(actor, job.name, job.concurrency)
        self.job, self.claims = job, claims if job.once_per else None
        self.intake: Intake | None = None
        self.progress = 0
        self._accepting = self._ticking = False
        self._early: list[tuple[float, int, _Delivery]] = []
        self._reviewed = (0.0, 0, 0)  # when, the progress by then, and how many were waiting
        self._shown: Pulse | None = None

    def attach(self, link: Link) -> None:
        intake = Intake(link, self.actor.app.topology, self.job.route, self.job.concurrency)
        intake.open(partial(self._deliver, intake))
        self.intake = intake

    def detach(self, problem: str) -> None:
        self.intake = None
        self._early.clear()
        self.actor.desk.withdraw(self.tray)
        fates: dict[int, Fate] = dict.fromkeys(self.actor.slate.lately_returned(), "returned")
        if "delivery acknowledgement" in problem:
            runs = [run for run in self.actor.slate.running() if run.job == self.tray.index]
            oldest = min((run.started for run in self.actor.slate.running()), default=0)
            fates.update({run.token: "overdue" for run in runs if run.started == oldest})
        if self.tray.index == 0 or "overdue" in fates.values():  # the slate is the whole actor's, so one job tells
            self.testify(fates)

    def testify(self, fates: dict[int, Fate]) -> None:
        """Tells every actor what became of runs whose messages the broker has taken back."""
        if fates:
            verdict = Verdict(id=new_id(), dead=False, at=time.time(), cause=_OVERDUE, fates=fates)
            self.actor.verdicts.add(verdict)
            self.actor.reporter.verdict(verdict)

    def _deliver(self, intake: Intake, message: Message, tag: int, redelivered: bool, _: str) -> None:
        """On pika's thread. A plain new message goes straight to the desk."""
        intake.received(tag)
        now, outcome = time.time(), None
        try:
            envelope = Envelope.unpack(message, now)
        except Unreadable as error:
            envelope = Envelope(message.body, new_id(), int(now))
            outcome = Outcome("rejected", f"the message cannot be read: {error}")
        delivery = _Delivery(self, intake, tag, envelope, outcome)
        if redelivered or envelope.token or envelope.due > now or not (self._accepting and intake is self.intake):
            self.actor.pump.post(self, lambda: self._sort(delivery, redelivered))
            return
        self.actor.desk.put(delivery)
        if intake.takes_ahead:  # otherwise the pump would only compete with the handler's start
            self.keep_ticking()

    def keep_ticking(self) -> None:
        if not self._ticking:
            self._ticking = True
            self.actor.pump.post(self)

    def _sort(self, delivery: _Delivery, redelivered: bool) -> None:
        intake, envelope, now = delivery.intake, delivery.envelope, time.time()
        if intake is not self.intake:
            return
        token = envelope.token_for(self.name) if redelivered else envelope.token
        verdict = self.actor.verdicts.of_run(token)
        if redelivered and envelope.token and not verdict:  # it was on its way to a verdict, and never ran
            token, verdict = envelope.token, self.actor.verdicts.of_run(envelope.token)
        if redelivered and not redelivery.is_settled(token, verdict) and not delivery.settled:
            envelope = redelivery.to_await_verdict(envelope, token, now)
        elif token and not verdict and any(getattr(work, "token", 0) == token for work in list(self.tray.running)):
            envelope.due = now + redelivery.WAIT  # we are still running it, from before the link failed
        if rung_for(envelope.due - now):
            intake.runs += 1  # passing a timer on is quick work too
            intake.forward(delivery.tag, envelope)
            return
        if token and not delivery.settled:
            delivery = _Delivery(self, intake, delivery.tag, *redelivery.judge(envelope, token, verdict))
        heapq.heappush(
            self._early, (uptime() + envelope.due - now if envelope.due > now else 0, delivery.tag, delivery)
        )

    def step(self) -> float:
        self._ticking = False
        problem = (self.claims and self.claims.problem) or self.held or ""
        self._accepting = not (self.leaving or self.orders.paused or problem)
        if intake := self.intake:
            intake.flush()
            if self._accepting:
                while self._early and self._early[0][0] <= uptime():
                    self.actor.desk.put(heapq.heappop(self._early)[2])
                intake.take_more()
                self._review(intake)
            else:
                waiting = [*self.actor.desk.withdraw(self.tray), *(delivery for _, _, delivery in self._early)]
                self._early.clear()
                intake.subscription.narrow(0)
                self._give_back(waiting)
        self._show(problem)
        if not (self.tray.running or (intake and intake.unsettled)):
            return math.inf
        self._ticking = True
        return min(uptime() + _TICK, self._early[0][0] if self._early else math.inf)

    def _review(self, intake: Intake) -> None:
        """Hands back what was taken ahead, if the job is getting through it too slowly."""
        then, progress, waiting = self._reviewed
        if uptime() >= then + PATIENCE:
            if intake.takes_ahead and self.progress - progress < waiting / 2 and self.tray.waiting:
                intake.take_fewer()
                self._give_back(self.actor.desk.withdraw(self.tray))
            self._reviewed = uptime(), self.progress, len(self.tray.waiting)

    def _give_back(self, deliveries: list[Any]) -> None:
        for delivery in deliveries:
            if delivery.settled and not delivery.envelope.token:
                self.actor.desk.put(delivery)  # unreadable: publishing it again would mend its headers
            else:
                delivery.intake.forward(delivery.tag, delivery.envelope)

    def _show(self, problem: str) -> None:
        if self.intake and self.intake.link.blocked:
            problem = BLOCKED
        if problem == STARTING:
            state, problem = "connecting", ""
        else:
            state = (
                "held" if problem else "connecting" if not self.intake else "paused" if self.orders.paused else "idle"
            )
        pulse = Pulse(self.name, self.actor.assignment.id, self.actor.assignment.host, state, problem)
        if pulse != self._shown:
            self._shown = pulse
            self.actor.reporter.pulse(pulse)

    @property
    def finished(self) -> bool:
        intake = self.intake
        busy = self.tray.running or self.tray.waiting or (intake and intake.unsettled and not intake.link.blocked)
        return self.leaving and not self._accepting and not busy
