"""Connects a task's state machine to the broker, the work queue and the supervisor. It decides nothing."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from actors.broker.confirms import Receipt
from actors.broker.connection import Connection
from actors.broker.failures import BLOCKED
from actors.broker.subscription import Subscription
from actors.definitions import Queued
from actors.durations import Now
from actors.linux import read_clocks, uptime
from actors.messages.envelope import DeadLetter, Envelope, Message
from actors.process.consumer import Actor
from actors.process.queue_consumer import QueueConsumer
from actors.protocol.actor_messages import ActorUpdate
from actors.protocol.queries import FOLLOWED_UP, Query
from actors.protocol.run_table import RunTable
from actors.retry import SUCCEEDED, NextStep, Outcome
from actors.tasks.attempt import TaskAttempt
from actors.tasks.machine import (
    Ack,
    Action,
    Delivery,
    Finished,
    GiveBack,
    Publish,
    Remember,
    Start,
    StoreLetter,
    TaskMachine,
)
from actors.tasks.prefetch import Cancel, Consume

if TYPE_CHECKING:
    from actors.process.store_keeper import StoreKeeper
    from actors.store.key_claims import Asked

_BATCHING = 0.005  # seconds. While more work waits, the machine is told of finished runs this often
_REFUSED = "the broker refuses its retries. If {queue} or a timer queue is full, raise its limit"


class DeliveryAttempt(TaskAttempt):
    """An attempt at one delivered message. It runs on a worker, and reports to the machine through the consumer."""

    _key_asked_at = math.inf  # the uptime at which `claim_key` was called, if it was

    def __init__(self, consumer: "TaskConsumer", delivery: Delivery) -> None:
        keys = consumer.keeper.keys if consumer.keeper else None
        super().__init__(consumer.job, consumer.job_queue, keys, delivery.envelope, delivery.token, delivery.ending)
        self._consumer = consumer
        self.delivery = delivery
        self.host = consumer.host
        # Other producers may reuse an id, so a query cannot tell their messages apart.
        self.query = delivery.query if delivery.envelope.ours else None
        if delivery.count:
            self.note_redelivery()

    def contested(self) -> None:
        self._consumer.tell(self._consumer.machine.contested, self.delivery)

    def claim_key(self) -> "Asked | None":
        self._key_asked_at = uptime()
        return super().claim_key()

    def note(self, outcome: Outcome, runs: RunTable) -> None:
        """Records the outcome where the supervisor can find it, before the worker's next run can kill the actor."""
        if outcome is SUCCEEDED and not self.claimed:
            runs.finished.add(self.token)
            return
        super().note(outcome, runs)
        if self.envelope.ours and not self.known_outcome and outcome.kind in FOLLOWED_UP:
            self._consumer.actor.supervisor.ending(self.token, self.ending_for(outcome))

    def end(self, outcome: Outcome, then: NextStep, next: Envelope | DeadLetter | None) -> None:
        consumer = self._consumer
        machine = consumer.machine
        earlier_ending = self.delivery.ending
        if then.kind == "postponed":
            consumer.tell(machine.postponed, self.delivery, self.run.key)
            return
        if next is None and (self.claimed or outcome is not SUCCEEDED):
            consumer.actor.runs.finished.add(self.token)
        if not (earlier_ending and earlier_ending.logged):
            consumer.actor.reporter.concluded(consumer.name, self.run, outcome, then, self.duration)
        # The prefetch window is sized by this time, so for a task with keys it includes the wait for the store.
        seconds = max(0, uptime() - self._key_asked_at) if self.keys else self.duration or 0
        consumer.tell(machine.ended, self.delivery, next, seconds, urgent=not self.job_queue.waiting)


class TaskConsumer(QueueConsumer):
    """Passes deliveries, confirms and the ends of runs to a `TaskMachine`, and performs its actions."""

    def __init__(self, actor: Actor, job: Queued[Any, Any], keeper: "StoreKeeper | None") -> None:
        super().__init__(actor, job.name, job.concurrency, job.route)
        self.job = job
        self.keeper = keeper if job.once_per else None
        self.host = actor.assignment.host
        self.machine = TaskMachine(actor.assignment.id, job.name, job.concurrency)
        self.machine.app = job.app.name
        self._events: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()
        self._posted = False  # the dispatcher has been asked for a step
        self._stepped = 0.0  # the uptime of the last step
        self._consumer_tags: dict[int, str] = {}  # by the machine's number for each AMQP consumer
        self._has_subscribed = False

    def apply_update(self, update: ActorUpdate) -> bool:
        self.machine.unrun = update.unrun.get(self.name, self.machine.unrun)
        answers = [answer for answer in update.answers if answer.job == self.name]
        for answer in answers:
            self.machine.answered(answer, read_clocks())
        return super().apply_update(update) or bool(answers)

    def attach(self, connection: Connection) -> None:
        super().attach(connection)
        # A message in this queue has just woken the job. So the queue exists, and need not be declared again.
        if self.machine.unrun and not self._has_subscribed:
            connection.declarations.assume(self.job.route)

    def on_subscribed(self, subscription: Subscription) -> None:
        self._consumer_tags = {}
        self._has_subscribed = True
        self.machine.has_other_nodes = subscription.connection.has_other_nodes
        self.machine.subscribed(read_clocks())

    def on_unsubscribed(self) -> None:
        self.machine.unsubscribed()

    def _delivered(self, on: Subscription, number: int, message: Message, tag: int, again: bool, now: Now) -> None:
        if on is self.subscription:
            self.machine.delivered(message, tag, number, again, now)

    def step(self) -> float:
        machine = self.machine
        next_try = self.stay_subscribed()
        connection = self.connection
        machine.blocked = bool(connection and connection.blocked)
        machine.alarm = bool(connection and connection.alarm)
        wake = self._step_machine()
        if not self.held:  # a job that the supervisor holds back has not consumed yet, so its queue is untested
            self.note_service()
        warning = _REFUSED.format(queue=self.job.route.queue) if machine.refused else ""
        problem = BLOCKED if machine.blocked else self.trouble or self.problem
        self.show(problem, is_ready=self.is_served, warning=warning, set_aside=machine.set_aside)
        return min(next_try, wake)

    def tell(self, event: Callable[..., None], *details: object, urgent: bool = True) -> None:
        """Has the dispatcher call a method of the machine, with the time as last argument. Any thread may call this."""
        self._events.append((event, details))
        if not self._posted and (urgent or uptime() > self._stepped + _BATCHING):
            self._posted = True
            self.actor.dispatcher.post(self)

    def tell_of_work(self, event: Callable[..., None], *details: object) -> None:
        """Like `tell`, for a delivery. After a quiet spell the caller's thread runs `step`, to start work sooner."""
        if self._posted or uptime() < self._stepped + _BATCHING:
            self.tell(event, *details)
        else:
            self._events.append((event, details))
            self.actor.dispatcher.step_at_once(self)

    @property
    def problem(self) -> str:
        """Why no run may start, apart from a pause. Empty if nothing is wrong."""
        return (self.keeper and self.keeper.problem) or self.held or ""

    def _step_machine(self) -> float:
        machine = self.machine
        events = self._events
        work_queue = self.actor.work_queue
        self._posted = False
        count = len(events)  # count first, so that `now` is later than every event that is handled
        now = read_clocks()
        self._stepped = now.uptime
        for _ in range(count):
            event, details = events.popleft()
            event(*details, now)
        machine.accepting = not (self.leaving or self.orders.paused or self.problem)
        for action in machine.step(now):
            if isinstance(action, Start):
                work_queue.put(self.job_queue, [DeliveryAttempt(self, delivery) for delivery in action.deliveries])
            elif action != "withdraw":
                self.perform(action)
            else:
                withdrawn = work_queue.withdraw(self.job_queue)
                if withdrawn:
                    self.tell(machine.withdrawn, [cast(DeliveryAttempt, work).delivery for work in withdrawn])
        return machine.wake

    @property
    def finished(self) -> bool:
        return self.leaving and not self.machine.accepting and self.machine.is_idle

    def perform(self, action: Action) -> None:
        actor = self.actor
        subscription = self.subscription
        match action:
            case Finished(token):
                actor.runs.finished.add(token)
            case Remember(tokens):
                actor.supervisor.finished(tokens)
            case Query():
                actor.supervisor.ask(action)
            case StoreLetter(delivery, letter):
                token = delivery.token if delivery.envelope.ours else 0
                actor.letters.store(letter, partial(self._letter_answered, delivery), token, delivery.query)
            case _ if subscription is None:  # the remaining actions need the broker
                pass
            case Ack(through, singly):
                subscription.ack(*singly, through=through)
            case GiveBack(tags):
                subscription.give_back(tags)
            case Publish(delivery, copy, wait):
                route = actor.app.topology.after(wait, self.job.route)
                confirm = partial(self._retry_answered, delivery)
                subscription.connection.publish_soon(route, copy.pack(), confirm)
            case "resubscribe":
                self.subscribe()
                actor.dispatcher.post(self)
            case "count":
                subscription.count(lambda waiting, _: self.tell(self.machine.counted, waiting))
            case "move":
                subscription.connection.fail(f"messages wait in {subscription.queue}, and this node delivers none")
            case "reconnect":
                subscription.connection.abandon()
            case Consume(number, prefetch):

                def deliver(message: Message, tag: int, again: bool, _: str) -> None:
                    self.tell_of_work(self._delivered, subscription, number, message, tag, again)

                self._consumer_tags[number] = subscription.consume(prefetch, deliver)
            case Cancel(number) if number in self._consumer_tags:
                subscription.cancel(self._consumer_tags.pop(number))

    def _retry_answered(self, delivery: Delivery, receipt: Receipt) -> None:
        self.tell(self.machine.confirmed, delivery, receipt, urgent=not self.job_queue.waiting)

    def _letter_answered(self, delivery: Delivery, stored: bool) -> None:
        if stored:
            self.tell(self.machine.confirmed, delivery, "confirmed")
        else:
            self.tell(self.machine.contested, delivery)
