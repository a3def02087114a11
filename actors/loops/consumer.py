"""Connects a loop's state machine to the broker, the work queue and the lease timer. It decides nothing."""

import contextlib
import logging
import math
import random
import time
from functools import partial
from typing import Any

from actors.broker.subscription import Subscription
from actors.formats import LAST_TIME, Unreadable
from actors.jobs import Loop
from actors.linux import read_clocks
from actors.loops.leadership import SharedWorker
from actors.loops.machine import (
    Ack,
    Action,
    Concluded,
    Dropped,
    Interrupted,
    LoopMachine,
    Publish,
    SetTimer,
    Start,
    StoreLetter,
)
from actors.loops.monitor import SlotMonitor
from actors.messages.envelope import DeadLetter, Message, new_id
from actors.process.consumer import Actor
from actors.process.queue_consumer import QueueConsumer
from actors.process.work_queue import Work
from actors.protocol import fleet_messages
from actors.protocol.actor_messages import ActorUpdate, JobState, LogEntry, State
from actors.protocol.letters import letter_for_loop
from actors.protocol.loop_record import Copy, FailedSlot, pack, unpack
from actors.protocol.run_table import RunTable, Stage
from actors.retry import SUCCEEDED, Outcome, next_step
from actors.run import ManagedRun
from actors.telemetry.runs import report_death

_PREFETCH = 1000


class _Slot(Work):
    """One run of a loop, as work for a worker."""

    def __init__(self, consumer: "LoopConsumer", start: Start) -> None:
        loop = consumer.loop
        record = start.record
        self._consumer = consumer
        self.job_queue = consumer.job_queue
        self.timeout = loop.timeout
        self.retry = loop.retry
        self.run = ManagedRun(loop.name, record.run_id(loop.name), record.attempt, start.due)
        self.token = record.token(loop.name)
        self.stage = Stage.ASYNC if loop.is_async else Stage.PLAIN
        self.start = start.start
        self._is_first = start.is_first
        if record.first_failure:
            self.run.note_failing_for(read_clocks().wall + record.offset - record.first_failure)

    def call(self) -> object:
        if self._is_first:
            self._consumer.monitor.tell("start", self.run.id)
        return self._consumer.loop.function()

    def note(self, outcome: Outcome, runs: RunTable) -> None:
        if outcome is SUCCEEDED:
            runs.returned.add(self.token)

    def finish(self, outcome: Outcome) -> None:
        consumer = self._consumer
        consumer.duration = self.duration
        consumer.own_outcome = outcome
        consumer.own_run = self.run
        if self.observation:  # on the worker's thread, since a slow exporter must not hold up the dispatcher
            self.observation.conclude(
                outcome, next_step(outcome, self.run.attempt, self.retry, 0, self.run.failing_for)
            )
        consumer.actor.dispatcher.post(consumer, lambda: consumer.machine.finished(outcome, read_clocks()))


class LoopConsumer(QueueConsumer):
    """Passes the broker's messages and the supervisor's updates to a `LoopMachine`, and performs its actions."""

    def __init__(self, actor: Actor, loop: Loop[Any, Any], worker: SharedWorker["LoopConsumer"]) -> None:
        super().__init__(actor, loop.name, 1, loop.route)
        self.loop = loop
        self._worker = worker
        self.machine = LoopMachine(actor.assignment.id, loop.rules, actor.exit_reports, random.random)
        self.monitor = SlotMonitor(loop, actor.supervisor)
        # These three describe the last run in this actor.
        self.duration: float | None = None
        self.own_outcome: Outcome | None = None
        self.own_run: ManagedRun | None = None
        self._is_listening = False
        self._last_shown: object = None  # the state as last reported, without the parts that need no report

    def apply_update(self, update: ActorUpdate) -> bool:
        changed = super().apply_update(update)
        self.machine.orders = self.orders
        if self.leaving:
            self.machine.leave()
        if self.name in update.heard:
            self.machine.hear_active(read_clocks(), is_up_to_date=update.heard[self.name])
        if self.name in update.records:
            self.machine.learn(update.records[self.name], read_clocks())
        return changed or self.name in update.records or self.name in update.heard or bool(update.exit_reports)

    def on_unsubscribed(self) -> None:
        self._is_listening = False
        self.machine.unsubscribed(read_clocks())

    def on_subscribed(self, subscription: Subscription) -> None:
        def deliver(message: Message, tag: int, redelivered: bool, _: str) -> None:
            self.actor.dispatcher.post(self, lambda: self._receive(subscription, message, tag, redelivered))

        self._is_listening = False
        subscription.consume(_PREFETCH, deliver)

    def _listen(self) -> None:
        """Tells the machine, only once, that the broker has accepted the current subscription."""
        if not self._is_listening:
            self._is_listening = True
            self.machine.subscribed(read_clocks())

    def _receive(self, subscription: Subscription, message: Message, tag: int, redelivered: bool) -> None:
        if subscription is not self.subscription:
            return
        self._listen()
        try:
            content = unpack(message)
        except Unreadable as error:
            self._set_aside(subscription, message, tag, error)
            return
        if isinstance(content, Copy):
            self.machine.on_copy(content, tag, redelivered, read_clocks())
        else:
            self.machine.on_timer(content, tag, read_clocks())

    def _set_aside(self, subscription: Subscription, message: Message, tag: int, error: Unreadable) -> None:
        """Turns a message that the loop cannot read into a dead letter, and acks it once the letter is stored."""
        text = f"a foreign message in {self.loop.route.key}: {error}"
        letter = self._letter(FailedSlot(time.time(), new_id(), 0, text, ""), message.body)
        self.actor.supervisor.say(
            LogEntry("set aside", self.name, f"{text}; it is dead letter {letter.id}", logging.WARNING)
        )
        self.actor.letters.store(letter, lambda _: subscription.ack(tag))

    def _letter(self, failure: FailedSlot, body: bytes = b"") -> DeadLetter:
        return letter_for_loop(self.name, failure, self.actor.assignment.host, failure.at or time.time(), body)

    def step(self) -> float:
        machine = self.machine
        wake = self.stay_subscribed(wanted=not (self.held or self.leaving))
        if self.subscription and self.subscription.is_served:
            self._listen()
        actions = machine.step(read_clocks(), worker_free=self._worker.is_free_for(self))
        self.actor.lease_timer.set(self, machine.lease_end)
        if successor := self._worker.update(self, machine.needs_worker, machine.ready):
            self.actor.dispatcher.post(successor)
        with self.connection.together() if self.connection and actions else contextlib.nullcontext():
            for action in actions:
                self._perform(action)
            self.note_service()
            self._show(published=any(isinstance(action, Publish) for action in actions))
        return math.inf if machine.left else min(wake, machine.wake)

    def _perform(self, action: Action) -> None:
        actor = self.actor
        subscription = self.subscription
        match action:
            case Start():
                actor.work_queue.put(self.job_queue, [_Slot(self, action)])
            case Concluded(record, outcome, then):
                id = record.run_id(self.name)
                run = self.own_run if self.own_run and outcome is self.own_outcome and self.own_run.id == id else None
                run = run or ManagedRun(self.name, id, record.attempt, (record.extra or record.slot) - record.offset)
                actor.reporter.concluded(self.name, run, outcome, then, self.duration, logging.INFO)
                self.duration = None
                if then.wait is None:
                    self.monitor.tell("failure" if then.kind == "dead" else "success", id)
                # Another actor made this run, and died before it could report the failure to telemetry.
                if outcome is not self.own_outcome and outcome is not SUCCEEDED:
                    report_death(self.loop, run, outcome, then, record.written)
            case Dropped(slots, first):
                text = f"dropped {slots:,} missed slot{'s' * (slots > 1)} (missed={self.loop.rules.schedule.missed!r})"
                actor.reporter.missed(self.name, slots, first, text)
                actor.supervisor.say(LogEntry("missed", self.name, text))
            case Interrupted(cause):
                actor.supervisor.say(
                    LogEntry(
                        "interrupted", self.name, f"{cause}; the slot runs again", logging.WARNING, for_history=True
                    )
                )
            case _ if subscription is None:  # the remaining actions need the broker
                pass
            case Publish(copy):
                subscription.cast(self.loop.route, pack(copy))
            case Ack(tag):
                subscription.ack(tag)
            case SetTimer(timer, timer_queue):
                route = actor.app.topology.timer(timer_queue, self.loop.route)
                # The confirm is ignored, since a supervisor replaces a lost timer (loop rule 9).
                subscription.connection.publish_soon(route, pack(timer), lambda _: None)
            case StoreLetter(failure):
                letter_stored = partial(actor.dispatcher.post, self, partial(self.machine.letter_stored, failure))
                actor.letters.store(self._letter(failure), lambda _: letter_stored())
            case "reconnect":
                if subscription.connection.may_publish:
                    subscription.give_up(f"nothing has come from {self.loop.route.key} for too long")
            case "resubscribe" | "unsubscribe":
                self.unsubscribe()
                actor.dispatcher.post(self)

    def _show(self, *, published: bool) -> None:
        """Reports the loop's state to our supervisor, and to the other hosts if this actor is active or running."""
        machine = self.machine
        assignment = self.actor.assignment
        # A standby actor gets its record from its supervisor, so a change of the record need not be reported back. A
        # timer's arrival is not reported either, unless the run then has to wait for the worker.
        record = machine.record if machine.active or machine.running else None
        shown = (machine.state, record, machine.is_on_time, machine.active, self.trouble)
        if shown == self._last_shown and not published:
            return
        job_state = JobState(
            job=self.name,
            actor=assignment.id,
            host=assignment.host,
            state=State.HELD if self.trouble else machine.state,
            problem=self.trouble,
            active=machine.active,
            record=machine.record,
            awaited=machine.awaited,
            next_run=machine.next_run(read_clocks()),
            success_due=self._success_due(),
        )
        self._last_shown = shown
        self.actor.supervisor.job_state(job_state)
        if self.connection and (machine.active or machine.running):
            self.connection.cast(self.actor.app.topology.heartbeats, fleet_messages.pack(job_state))

    def _success_due(self) -> float | None:
        """Counts from the last success or, if there has been none, from the latest slot."""
        since = self.machine.record.succeeded or self.machine.record.slot
        return min(self.loop.rules.schedule.success_due(since), LAST_TIME) if since else None

    @property
    def finished(self) -> bool:
        return self.machine.left
