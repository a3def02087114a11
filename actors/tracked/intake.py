"""Takes the messages in a tracked task's queue, such as events and other producers' sends, and stores them as rows."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from actors.broker.letters import letter_for
from actors.broker.messages import Envelope, Message, new_id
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
from actors.store import letters, sql
from actors.store.database import Database
from actors.store.errors import store_all_that_fit
from actors.store.keeper import StoreKeeper
from actors.tracked import rules, runs
from actors.tracked.runs import NewRun

_PREFETCH = 200


def store(db: Database, task: Task[Any, Any], messages: Sequence[Message], host: str, now: float) -> bool:
    """Says whether any has become a dead letter, since it cannot be read or stored."""
    rejected = list[tuple[Message, str]]()

    def store_some(some: Sequence[tuple[Message, Envelope]]) -> None:
        with db.transaction():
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
    """The store's thread stores what has arrived, and then acknowledges it."""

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
        self._arrived = deque[tuple[Subscription, Message, int]]()
        self._heard = 0.0

    def on_subscribed(self, subscription: Subscription) -> None:
        def deliver(message: Message, tag: int, *_: object) -> None:
            self._heard = uptime()
            self._arrived.append((subscription, message, tag))
            self._keeper.nudge()

        self._heard = uptime()
        subscription.consume(_PREFETCH, deliver)

    def on_unsubscribed(self) -> None:
        """What has arrived is still stored, and comes again."""

    def step(self) -> float:
        trouble, wanted = self.trouble, not (self.held or self.leaving)
        wake = self.stay_subscribed(wanted=wanted)
        if not wanted and not self._arrived:
            self.unsubscribe()
        elif uptime() >= self._heard + QUIET:  # task rule 9
            self._heard = uptime()
            if self.subscription and not (self._arrived or self.subscription.connection.blocked):
                self.subscribe()
        self.note_service()
        if trouble != self.trouble:
            self._on_trouble()
        return min(wake, self._heard + QUIET) if wanted else uptime() + 0.1 if self._arrived else wake

    @property
    def finished(self) -> bool:
        return self.leaving and (not self._arrived or bool(self._keeper.problem))

    def tend(self) -> float:
        if not (batch := next(sql.in_batches(self._arrived.copy(), lambda each: len(each[1].body)), None)):
            return math.inf
        messages = [message for _, message, _ in batch]
        if store(self._keeper.db, self._task, messages, self.actor.assignment.host, read_clocks().wall):
            self.actor.supervisor.wake([UPKEEP])
        for subscription, tag in {subscription: tag for subscription, _, tag in batch}.items():
            subscription.ack(through=tag)
        for _ in batch:
            self._arrived.popleft()
        self._on_rows()
        return 0 if self._arrived else math.inf

    def on_store_away(self) -> None:
        """What has arrived waits."""
