"""Connects a task's state machine to the broker, the work queue and the supervisor. It decides nothing."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

from actors.broker.connection import Connection
from actors.broker.failures import BLOCKED
from actors.broker.messages import DeadLetter, Envelope, Message
from actors.broker.subscription import Subscription
from actors.durations import Now
from actors.jobs import Queued
from actors.process.consumer import Actor
from actors.process.linux import read_clocks, uptime
from actors.process.queue_consumer import QueueConsumer
from actors.protocol.actor_messages import ActorUpdate
from actors.protocol.queries import FOLLOWED_UP, Query
from actors.protocol.run_table import RunTable
from actors.retry import SUCCEEDED, NextStep, Outcome
from actors.tasks.attempt import Attempt
from actors.tasks.driver import Driver
from actors.tasks.machine import (
    Ack,
    Action,
    Delivery,
    Finished,
    GiveBack,
    PostLetter,
    Publish,
    Remember,
)
from actors.tasks.prefetch import Cancel, Consume

if TYPE_CHECKING:
    from actors.store.claims import Claims

_REFUSED = "the broker refuses its retries. If {queue} or a timer queue is full, raise its limit"


class _Attempt(Attempt):
    """Runs on a worker, and reports to the state machine through its consumer."""

    _took_up = math.inf

    def __init__(self, consumer: "TaskConsumer", delivery: Delivery) -> None:
        super().__init__(
            consumer.job, consumer.job_queue, consumer.claims, delivery.envelope, delivery.token, delivery.ending
        )
        self._consumer, self.delivery, self.host = consumer, delivery, consumer.host
        # Other producers may reuse an id, so a query cannot tell their messages apart.
        self.query = delivery.query if delivery.envelope.ours else None

    def contested(self) -> None:
        self._consumer.tell(self._consumer.machine.contested, self.delivery)

    def begin(self) -> Outcome | None:
        self._took_up = uptime()
        return super().begin()

    def note(self, outcome: Outcome, runs: RunTable) -> None:
        """Records the outcome now, since the worker's next run may kill the actor."""
        if outcome is SUCCEEDED and not self.claimed:
            runs.finished.add(self.token)
            return
        super().note(outcome, runs)
        if self.envelope.ours and not self.known_outcome and outcome.kind in FOLLOWED_UP:
            self._consumer.actor.supervisor.ending(self.token, self.ending_for(outcome))

    def end(self, outcome: Outcome, then: NextStep, next: Envelope | DeadLetter | None) -> None:
        consumer, machine, given = self._consumer, self._consumer.machine, self.delivery.ending
        if then.kind == "postponed":
            consumer.tell(machine.postponed, self.delivery, self.run.key)
            return
        if next is None and (self.claimed or outcome is not SUCCEEDED):
            consumer.actor.runs.finished.add(self.token)
        if not (given and given.logged):
            consumer.actor.reporter.concluded(consumer.name, self.run, outcome, then, self.duration)
        seconds = max(0, uptime() - self._took_up) if self.blocks else self.duration or 0  # with the time in the store
        consumer.tell(machine.ended, self.delivery, next, seconds, urgent=not self.job_queue.waiting)


class TaskConsumer(Driver, QueueConsumer):
    def __init__(self, actor: Actor, job: Queued[Any, Any], claims: "Claims | None") -> None:
        QueueConsumer.__init__(self, actor, job.name, job.concurrency, job.route)
        Driver.__init__(self, actor, job, claims if job.once_per else None)
        self._consumer_tags: dict[int, str] = {}
        self._has_subscribed = False

    def apply_update(self, update: ActorUpdate) -> bool:
        self.machine.unrun = update.unrun.get(self.name, self.machine.unrun)
        answers = [answer for answer in update.answers if answer.job == self.name]
        for answer in answers:
            self.machine.answered(answer, read_clocks())
        return super().apply_update(update) or bool(answers)

    def attach(self, connection: Connection) -> None:
        super().attach(connection)
        if self.machine.unrun and not self._has_subscribed:  # the waker has just had a message from its queue
            connection.declarations.assume(self.job.route)

    def on_subscribed(self, subscription: Subscription) -> None:
        self._consumer_tags, self._has_subscribed = {}, True
        self.machine.has_other_nodes = subscription.connection.has_other_nodes
        self.machine.subscribed(read_clocks())

    def on_unsubscribed(self) -> None:
        self.machine.unsubscribed()

    def _delivered(self, on: Subscription, number: int, message: Message, tag: int, again: bool, now: Now) -> None:
        if on is self.subscription:
            self.machine.delivered(message, tag, number, again, now)

    def step(self) -> float:
        machine, next_try, connection = self.machine, self.stay_subscribed(), self.connection
        machine.blocked, machine.alarm = bool(connection and connection.blocked), bool(connection and connection.alarm)
        wake = self.step_machine()
        if not self.held:  # or it has not asked for work yet
            self.note_service()
        warning = _REFUSED.format(queue=self.job.route.queue) if machine.refused else ""
        self.show(
            BLOCKED if machine.blocked else self.trouble or self.problem, is_ready=self.is_served, warning=warning
        )
        return min(next_try, wake)

    def attempt_at(self, delivery: Delivery) -> _Attempt:
        return _Attempt(self, delivery)

    def perform(self, action: Action) -> None:
        actor, subscription = self.actor, self.subscription
        match action:
            case Finished(token):
                actor.runs.finished.add(token)
            case Remember(tokens):
                actor.supervisor.finished(tokens)
            case Query():
                actor.supervisor.ask(action)
            case PostLetter(delivery, letter):
                token = delivery.token if delivery.envelope.ours else 0
                actor.letters.post(letter, partial(self._letter_posted, delivery), token, delivery.query)
            case _ if subscription is None:
                pass
            case Ack(through, singly):
                subscription.ack(*singly, through=through)
            case GiveBack(tags):
                subscription.give_back(tags)
            case Publish(delivery, copy, wait):
                route = actor.app.topology.after(wait, self.job.route)
                confirm = partial(self.tell, self.machine.confirmed, delivery)
                subscription.connection.publish_soon(route, copy.pack(), confirm)
            case "resubscribe":
                self.subscribe()
                actor.dispatcher.post(self)
            case "count":
                subscription.count(partial(self.tell, self.machine.counted))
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

    def _letter_posted(self, delivery: Delivery, stored: bool) -> None:
        if stored:
            self.tell(self.machine.confirmed, delivery, "confirmed")
        else:
            self.tell(self.machine.contested, delivery)
