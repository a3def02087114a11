"""Takes the messages in a tracked task's queue, such as events and other producers' sends, and stores them as rows."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from actors.broker.letters import letter_for
from actors.broker.messages import Envelope, Message, new_id
from actors.broker.sole_consumer import COUNT_EVERY, Request, SoleConsumer
from actors.broker.subscription import Subscription
from actors.broker.topology import QUIET
from actors.durations import LONGEST
from actors.formats import Unreadable
from actors.jobs import Task
from actors.process.consumer import Actor
from actors.process.linux import read_clocks, uptime
from actors.process.queue_consumer import QueueConsumer
from actors.protocol.actor_messages import UPKEEP
from actors.retry import MOST_ATTEMPTS, Outcome
from actors.store import letters, tables
from actors.store.database import Database
from actors.store.errors import store_all_that_fit
from actors.store.keeper import StoreKeeper
from actors.tracked import rules, runs
from actors.tracked.arrivals import PREFETCH, Arrivals
from actors.tracked.runs import NewRun

_PATIENCE_FOR_STORE = 5.0  # then a sole consumer makes way for one on a host that may still reach the store


def store(db: Database, task: Task[Any, Any], messages: Sequence[Message], host: str, now: float) -> bool:
    """Says whether any has become a dead letter, since it cannot be read or stored."""
    rejected = list[tuple[Message, str]]()

    def store_some(some: Sequence[tuple[Message, Envelope]]) -> None:
        with db.transaction():
            if task.keeps_order:
                # An actor that has lost the queue may still be storing the same messages. A row's place is the time at
                # which its request arrived, so the rows must be sent after the lock is ours, and not with it.
                db.lock(f"intake {task.name}")
                db.execute("select 1")
            _add(db, task, [envelope for _, envelope in some])

    readable = list[tuple[Message, Envelope]]()
    for message in messages:
        try:
            readable.append((message, _read(task, message, now)))
        except Unreadable as error:
            rejected.append((message, f"the message cannot be read: {error}"))
    store_all_that_fit(
        readable, store_some, lambda each, error: rejected.append((each[0], f"it cannot be stored: {error}"))
    )
    for message, cause in rejected:
        letter = letter_for(
            task.name, Envelope(message.body, new_id(), int(now)), Outcome("rejected", cause), host, now
        )
        letters.add(db, [(letter, False)])
    return bool(rejected)


def _read(task: Task[Any, Any], message: Message, now: float) -> Envelope:
    envelope = Envelope.unpack(message, now)
    envelope.attempt = min(envelope.attempt, MOST_ATTEMPTS)
    envelope.due, envelope.wait = min(envelope.due, now + LONGEST), 0
    if not envelope.id.isprintable() or envelope.id.startswith(rules.ID_PREFIX):
        envelope.id = new_id()
    if task.lifetime and not (envelope.expires or task.debounce):  # a debounced run's counts from when it may start
        envelope.expires = envelope.sent + 1 + task.lifetime
    return envelope


def _add(db: Database, task: Task[Any, Any], envelopes: list[Envelope]) -> None:
    """One of ours that has a row already is dropped, so a message that is delivered twice runs once.

    Other producers may reuse an id, so a message of theirs whose id is taken gets a new one. All keep their order.
    """
    replayed = set(runs.retry(db, task.name, ids, ["dead"])) if (ids := [e.id for e in envelopes if e.replayed]) else ()
    if sent_on := [envelope.id for envelope in envelopes if envelope.round]:
        db.queue(tables.moves.FORGET_SENT, job=task.name, ids=sent_on)
    theirs = [envelope.id for envelope in envelopes if not envelope.ours]
    taken, new = set(runs.find(db, task.name, theirs) if theirs else ()), list[NewRun]()
    for envelope in envelopes:
        if not envelope.ours and envelope.id in taken:
            envelope = replace(envelope, id=new_id())
        taken.add(envelope.id)
        if envelope.id not in replayed:
            new.append(NewRun(envelope))
    added = set(db.play(runs.add(task.name, new)))
    # Another host may have stored a message with the same id since we looked.
    lost = [run.envelope for run in new if not run.envelope.ours and run.envelope.id not in added]
    db.play(runs.add(task.name, [NewRun(replace(envelope, id=new_id())) for envelope in lost]))


class Intake(QueueConsumer):
    """The dispatcher keeps it subscribed. The store's thread stores what has arrived, and then acknowledges it."""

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
        self._task, self._keeper, self._on_rows, self._on_trouble = task, keeper, on_rows, on_trouble
        self._arrivals: Arrivals | None = None  # none once the broker has taken them back
        self._sole: SoleConsumer | None = None  # only if the order of its messages matters
        self._heard = self._next_count = 0.0
        self._store_away_since = math.inf
        self._may_store = self._is_storing = False

    # The dispatcher

    def on_subscribed(self, subscription: Subscription) -> None:
        self._arrivals, self._heard = Arrivals(subscription), uptime()
        if self._task.keeps_order:
            self._sole = SoleConsumer(self._next_count)
        else:
            self._consume(self._arrivals)

    def on_unsubscribed(self) -> None:
        self._arrivals = self._sole = None

    def _consume(self, arrivals: Arrivals) -> None:
        def deliver(message: Message, tag: int, *_: object) -> None:
            self._heard = uptime()
            arrivals.add(message, tag)
            self._keeper.nudge()

        arrivals.subscription.consume(PREFETCH, deliver)

    def step(self) -> float:
        trouble, now = self.trouble, uptime()
        self._store_away_since = min(self._store_away_since, now) if self._keeper.problem else math.inf
        is_in_the_way = self._task.keeps_order and now > self._store_away_since + _PATIENCE_FOR_STORE
        self._may_store = not (self.held or self.leaving or is_in_the_way)
        if self._may_store and self._arrivals:
            self._keeper.nudge()
        if self.subscription and self.subscription.is_locked_out:
            self.subscribe()
        wake = self.stay_subscribed(wanted=self._may_store)
        if not self._sole or self._sole.has_counted:
            self.note_service()
        if self._may_store:
            wake = min(wake, self._prove_service(now), self._take_turn(now))
        elif is_in_the_way or not self._is_storing:  # or the batch that is being stored would be delivered again
            self.unsubscribe()
            self.on_unsubscribed()
        if trouble != self.trouble:
            self._on_trouble()
        return wake

    def _prove_service(self, now: float) -> float:
        """Task rule 9: a node that is cut off is as silent as an empty queue."""
        if now >= self._heard + QUIET:
            self._heard = now
            if self.subscription and not (self._arrivals or self.subscription.connection.blocked):
                if self._sole:
                    self.subscription.connection.prove_service(self.actor.app.topology.unrouted)
                else:
                    self.subscribe()
        return self._heard + QUIET

    def _take_turn(self, now: float) -> float:
        if self._sole:
            self._request(self._sole.step(now))
        return self._sole.wake if self._sole else math.inf

    def _request(self, requests: list[Request]) -> None:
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
        if not (arrivals := self._arrivals):
            return math.inf
        self._is_storing = True  # before we look at `_may_store`, since the dispatcher goes the other way round
        try:
            if self._may_store:
                self._store_first_batch(arrivals)
        finally:
            self._is_storing = False
            if not self._may_store:
                self.actor.dispatcher.post(self)
        return 0 if arrivals and self._may_store else math.inf

    def _store_first_batch(self, arrivals: Arrivals) -> None:
        batch = arrivals.first_batch()
        messages = [arrival.read() for arrival in batch]
        if store(self._keeper.db, self._task, messages, self.actor.assignment.host, read_clocks().wall):
            self.actor.supervisor.wake([UPKEEP])
        arrivals.acknowledge(batch)
        self._on_rows()

    def on_store_away(self) -> None:
        """What has arrived waits."""
