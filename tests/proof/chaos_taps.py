"""Writes down what the broker and the store told an actor, which no handler can see. It changes nothing.

The checker uses these entries only to narrow an excuse. A repeat still needs a fault as its cause.
"""

import os

from actors.broker.messages import DeadLetter, Envelope
from actors.loops.machine import LoopMachine
from actors.loops.record import Over
from actors.store.store import Store
from actors.tasks.machine import TaskMachine
from tests.lab.probe import mark


def delivery(message, redelivered):
    """The fields of a `delivered` entry, or None for the first delivery of a message that was never a timer."""
    if not (redelivered or message.headers):
        return None
    envelope = Envelope.unpack(message, 0)
    return {"id": envelope.id, "again": redelivered, "twin": envelope.twin}


def says_done(copy):
    """Whether a copy of a loop's record says that its slot has run."""
    return copy.record.over == Over.YES and copy.record.outcome == "succeeded" and not copy.record.again


def install():
    subscribed = TaskMachine.subscribed
    delivered = TaskMachine.delivered
    ended = TaskMachine.ended
    confirmed = TaskMachine.confirmed
    on_copy = LoopMachine.on_copy
    complete = Store.complete
    done_slots = set()

    def note_subscription(self, now):
        mark("subscribed", job=self.job)
        subscribed(self, now)

    def note_delivery(self, message, tag, consumer, redelivered, now):
        if fields := delivery(message, redelivered):
            mark("delivered", job=self.job, **fields)
        delivered(self, message, tag, consumer, redelivered, now)

    def note_letter(self, delivery, next, seconds, now):
        if isinstance(next, DeadLetter):
            mark("posting", job=self.job, id=delivery.envelope.id)
        ended(self, delivery, next, seconds, now)

    def note_confirm(self, delivery, receipt, now):
        if receipt == "confirmed" and not delivery.copy:
            mark("posted", job=self.job, id=delivery.envelope.id)
        confirmed(self, delivery, receipt, now)

    def note_done_slot(self, copy, tag, redelivered, now):
        slot = copy.record.run_id(self.rules.name)
        if copy.by == self.me and says_done(copy) and slot not in done_slots:
            done_slots.add(slot)
            mark("stored", job=self.rules.name, id=slot)
        on_copy(self, copy, tag, redelivered, now)

    def note_done_key(self, job, key, now):
        complete(self, job, key, now)
        mark("stored", job=job, key=key)

    if "PROBE_HOST" in os.environ:  # not in the driver or a producer, which import the app too
        TaskMachine.subscribed = note_subscription
        TaskMachine.delivered = note_delivery
        TaskMachine.ended = note_letter
        TaskMachine.confirmed = note_confirm
        LoopMachine.on_copy = note_done_slot
        Store.complete = note_done_key
