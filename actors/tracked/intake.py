"""Consumes a tracked task's queue, and stores the messages as rows.

The task's own `send` writes rows directly. The queue carries events, and messages from other producers.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from actors.broker.sole_consumer import COUNT_EVERY, Request, SoleConsumer
from actors.broker.subscription import Subscription
from actors.jobs import Task
from actors.linux import read_clocks, uptime
from actors.messages.envelope import Message, digest, new_id
from actors.messages.topology import QUIET
from actors.process.consumer import Actor
from actors.process.queue_consumer import QueueConsumer
from actors.process.store_keeper import StoreKeeper
from actors.protocol.actor_messages import UPKEEP, ActorUpdate
from actors.protocol.queries import Findings, Query
from actors.retry import NextStep, Outcome
from actors.run import ManagedRun
from actors.tracked import message_rows
from actors.tracked.arrivals import PREFETCH, Arrivals, findings_of, token_in_doubt

# A queue whose order matters has only one consumer. If that consumer cannot reach the store for this many seconds, it
# unsubscribes, so that another host can take over.
_PATIENCE_FOR_STORE = 5.0


class Intake(QueueConsumer):
    """Consumes one tracked task's queue.

    The dispatcher thread manages the subscription. The store's thread stores the messages, and then acks them.
    """

    is_holding = False

    def __init__(
        self,
        actor: Actor,
        task: Task[Any, Any],
        keeper: StoreKeeper,
        on_rows: Callable[[], None],
        on_trouble: Callable[[], None],
    ) -> None:
        super().__init__(actor, task.name, 1, task.route)
        self._task = task
        self._keeper = keeper
        self._on_rows = on_rows
        self._on_trouble = on_trouble
        # The unacked messages. None while unsubscribed, since the broker has requeued them.
        self._arrivals: Arrivals | None = None
        self._sole: SoleConsumer | None = None  # only if the order of the messages matters
        self._heard = 0.0  # the uptime of the last delivery, subscription or test of the connection
        self._next_count = 0.0  # when a sole consumer may next count the queue's consumers
        self._store_away_since = math.inf
        self._may_store = self._is_storing = False
        # The token of the message that woke this sleeping job. It arrives marked as redelivered, but has not run.
        self._unrun: int | None = None

    # The dispatcher

    def apply_update(self, update: ActorUpdate) -> bool:
        self._unrun = update.unrun.get(self.name, self._unrun)
        answers = [answer for answer in update.answers if answer.job == self.name]
        for answer in answers:
            if self._arrivals:
                self._arrivals.answered(answer, uptime())
        return super().apply_update(update) or bool(answers)

    def on_subscribed(self, subscription: Subscription) -> None:
        self._arrivals = Arrivals(subscription)
        self._heard = uptime()
        if self._task.keeps_order:
            self._sole = SoleConsumer(self._next_count)
        else:
            self._consume(self._arrivals)

    def on_unsubscribed(self) -> None:
        self._arrivals = self._sole = None

    def _consume(self, arrivals: Arrivals) -> None:
        def deliver(message: Message, tag: int, redelivered: bool, _: str) -> None:
            self._heard = uptime()
            token = token_in_doubt(message, self.name, redelivered=redelivered, unrun=self._unrun)
            arrivals.add(message, tag, token)
            if token:
                self.actor.dispatcher.post(self)
            else:
                self._keeper.nudge()

        arrivals.subscription.consume(PREFETCH, deliver)

    def step(self) -> float:
        trouble = self.trouble
        now = uptime()
        self._store_away_since = min(self._store_away_since, now) if self._keeper.problem else math.inf
        is_in_the_way = self._task.keeps_order and now > self._store_away_since + _PATIENCE_FOR_STORE
        self._may_store = not (self.held or self.leaving or is_in_the_way)
        if self.subscription and self.subscription.is_locked_out:
            self.subscribe()
        wake = self.stay_subscribed(wanted=self._may_store)
        if not self._sole or self._sole.has_counted:
            self.note_service()
        if self._may_store:
            wake = min(wake, self._prove_service(now), self._step_sole_consumer(now), self._ask(now))
        elif is_in_the_way or not self._is_storing:  # let a batch finish first, or its messages are redelivered
            self.unsubscribe()
            self.on_unsubscribed()
        if trouble != self.trouble:
            self._on_trouble()
        return wake

    def _ask(self, now: float) -> float:
        """Asks the supervisors whether redelivered messages have already run, before a deploy made the task tracked."""
        if not (arrivals := self._arrivals):
            return math.inf
        query = digest(new_id())
        if tokens := arrivals.begin_query(query, now):
            self.actor.supervisor.ask(Query(query, self.name, tokens))
        self._keeper.nudge()
        return arrivals.wake

    def _prove_service(self, now: float) -> float:
        """If no message has come for `QUIET` seconds, tests the broker node with a request that it must answer.

        A node that is cut off from its cluster looks just like an empty queue. This is task rule 9.
        """
        if now >= self._heard + QUIET:
            self._heard = now
            if self.subscription and not (self._arrivals or self.subscription.connection.blocked):
                if self._sole:
                    self.subscription.connection.prove_service(self.actor.app.topology.unrouted)
                else:
                    self.subscribe()
        return self._heard + QUIET

    def _step_sole_consumer(self, now: float) -> float:
        if self._sole:
            self._request(self._sole.step(now))
        return self._sole.wake if self._sole else math.inf

    def _request(self, requests: list[Request]) -> None:
        """Carries out what the `SoleConsumer` asks for."""
        arrivals = self._arrivals
        assert arrivals is not None
        subscription = arrivals.subscription

        def counted(messages: int, consumers: int) -> None:
            if subscription is self.subscription and self._sole:
                self._next_count = uptime() + COUNT_EVERY
                self._request(self._sole.counted(messages, consumers, uptime()))

        for request in requests:
            match request:
                case "count":
                    subscription.count(lambda *found: self.actor.dispatcher.post(self, partial(counted, *found)))
                case "lock":
                    subscription.lock()
                case "consume":
                    self._consume(arrivals)
                case "unlock":
                    subscription.unlock()
                case "resubscribe":
                    self.subscribe()

    @property
    def finished(self) -> bool:
        return self.leaving and not self._may_store and (not self._is_storing or bool(self._keeper.problem))

    # The store's thread

    def tend(self) -> float:
        """Stores and acks one batch. Returns the uptime at which to be called again."""
        if not (arrivals := self._arrivals):
            return math.inf
        # Set this before reading `_may_store`. The dispatcher sets `_may_store` before it reads this flag. So either we
        # skip the batch, or the dispatcher sees that we are storing it.
        self._is_storing = True
        try:
            if not (self._may_store and (batch := arrivals.next_batch())):
                return math.inf
            self._store([arrival.read() for arrival in batch], findings_of(batch))
            arrivals.acknowledge(batch)
            return 0 if arrivals else math.inf
        finally:
            self._is_storing = False
            if not self._may_store:
                self.actor.dispatcher.post(self)

    def _store(self, messages: list[Message], known: Findings | None) -> None:
        actor = self.actor
        dead = message_rows.store(
            self._keeper.db, self._task, messages, actor.assignment.host, read_clocks().wall, known
        )
        for letter in dead:
            run = ManagedRun(self.name, letter.message_id, letter.attempts, headers=letter.headers)
            run.body = letter.body
            run.secret = self._task.secret
            actor.reporter.concluded(self.name, run, Outcome("rejected", letter.error), NextStep("dead"), None)
        if dead:
            actor.supervisor.wake([UPKEEP])
        self._on_rows()

    def on_store_away(self) -> None:
        """Nothing to do: the messages stay unacked until the store is back."""
