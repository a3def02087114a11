"""Takes the messages in a tracked task's queue, such as events and other producers' sends, and stores them as rows."""

from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from actors.broker.letters import letter_for
from actors.broker.messages import Envelope, Message, new_id
from actors.broker.subscription import Subscription
from actors.broker.topology import QUIET
from actors.durations import LONGEST
from actors.formats import Unreadable
from actors.jobs import Task
from actors.process.consumer import Actor
from actors.process.linux import uptime
from actors.process.queue_consumer import QueueConsumer
from actors.retry import MOST_ATTEMPTS, Outcome
from actors.store.database import Database
from actors.tracked import outbox, rules, runs
from actors.tracked.runs import NewRun

if TYPE_CHECKING:
    from actors.tracked.keeper import RunKeeper

_PREFETCH = 200


def store(db: Database, app: str, job: str, messages: Sequence[Message], host: str, now: float) -> None:
    """One of ours that has a row already is dropped, so a message that is delivered twice runs once."""
    ours, others = list[Envelope](), list[Envelope]()
    with db.transaction():
        for message in messages:
            try:
                envelope = Envelope.unpack(message, now)
            except Unreadable as error:
                outcome = Outcome("rejected", f"the message cannot be read: {error}")
                letter = letter_for(job, Envelope(message.body, new_id(), int(now)), outcome, host, now)
                db.play(outbox.add_letters(app, [letter]))
                continue
            # A value that the store refuses would hold up every message behind it.
            envelope.attempt = min(envelope.attempt, MOST_ATTEMPTS)
            envelope.due, envelope.wait = min(envelope.due, now + LONGEST), 0
            if not envelope.id.isprintable() or envelope.id.startswith(rules.ID_PREFIX):
                envelope.id = new_id()
            if not (envelope.replayed and runs.retry(db, app, job, envelope.id, ["dead"], envelope)):
                (ours if envelope.ours else others).append(envelope)
        db.play(runs.add(app, job, [NewRun(each) for each in ours]))
        # Other producers may reuse an id, so a message whose id is taken gets a new one.
        firsts = {each.id: each for each in reversed(others)}
        added = set(db.play(runs.add(app, job, [NewRun(each) for each in others if firsts[each.id] is each])))
        renamed = [replace(each, id=new_id()) for each in others if each.id not in added or firsts[each.id] is not each]
        db.play(runs.add(app, job, [NewRun(each) for each in renamed]))


class Intake(QueueConsumer):
    """The keeper stores what has `arrived`, and then acknowledges it."""

    def __init__(self, actor: Actor, job: Task[Any, Any], keeper: "RunKeeper") -> None:
        super().__init__(actor, job.name, 1, job.route)
        self.arrived = deque[tuple[Subscription, Message, int]]()
        self._keeper, self._heard = keeper, 0.0

    def on_subscribed(self, subscription: Subscription) -> None:
        def deliver(message: Message, tag: int, *_: object) -> None:
            self._heard = uptime()
            self.arrived.append((subscription, message, tag))
            self._keeper.nudge()

        self._heard = uptime()
        subscription.consume(_PREFETCH, deliver)

    def on_unsubscribed(self) -> None:
        """What has arrived is still stored, and comes again."""

    def step(self) -> float:
        trouble, wanted = self.trouble, not (self.held or self.leaving)
        wake = self.stay_subscribed(wanted=wanted)
        if not wanted and not self.arrived:
            self.unsubscribe()
        elif uptime() >= self._heard + QUIET:  # task rule 9
            self._heard = uptime()
            if self.subscription and not (self.arrived or self.subscription.connection.blocked):
                self.subscribe()
        self.note_service()
        if trouble != self.trouble:
            self._keeper.show_all()
        return min(wake, self._heard + QUIET) if wanted else uptime() + 0.1 if self.arrived else wake

    @property
    def finished(self) -> bool:
        return self.leaving and (not self.arrived or bool(self._keeper.claims.problem))
