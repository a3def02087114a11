"""Writes down what the broker and the store told an actor or a relay, which no handler can see. It changes nothing.

The checker uses these entries only to narrow an excuse. A repeat still needs a fault as its cause.
"""

import json
import os

from actors.loops.machine import LoopMachine
from actors.messages.envelope import Envelope
from actors.protocol.loop_record import Over
from actors.store import schedule_rules
from actors.store.key_claims import KeyClaims
from actors.store.outbox import Entry
from actors.tasks.machine import TaskMachine
from actors.tracked import endings
from supervisor.redelivery.open_queries import OpenQueries
from tests.lab.probe import born, mark, now


def delivery(message, redelivered, wall):
    """The fields of a `delivered` entry, or None for the first delivery of a message that was never a timer."""
    if not (redelivered or message.headers):
        return None
    envelope = Envelope.unpack(message, 0)
    return {"id": envelope.id, "again": redelivered, "twin": envelope.twin, "early": envelope.due > wall}


def says_done(copy):
    """Whether a copy of a loop's record says that its slot has run."""
    return copy.record.over == Over.YES and copy.record.outcome == "succeeded" and not copy.record.again


def install():
    subscribed = TaskMachine.subscribed
    delivered = TaskMachine.delivered
    on_copy = LoopMachine.on_copy
    exchange_keys = KeyClaims._exchange
    store_endings = endings.store
    done_slots = set()

    def note_subscription(self, now):
        mark("subscribed", job=self.job)
        subscribed(self, now)

    def note_delivery(self, message, tag, consumer, redelivered, now):
        if fields := delivery(message, redelivered, now.wall):
            mark("delivered", job=self.job, **fields)
        delivered(self, message, tag, consumer, redelivered, now)

    def note_done_slot(self, copy, tag, redelivered, now):
        slot = copy.record.run_id(self.rules.name)
        if copy.by == self.me and says_done(copy) and slot not in done_slots:
            done_slots.add(slot)
            mark("stored", job=self.rules.name, id=slot)
        on_copy(self, copy, tag, redelivered, now)

    def note_keys_of_messages(self, letting_go, wanted):
        began = now()
        outcomes = exchange_keys(self, letting_go, wanted)
        for each in letting_go:
            if each.is_complete:
                mark("stored", job=each.job, key=each.key, began=began, born=born(os.getpid()))
        return outcomes

    def note_rows(db, terms, owner, writes):
        began = now()
        stored = store_endings(db, terms, owner, writes)
        for write in writes:
            is_ending = write.row.state == "running" and not (write.change and write.change.state == "running")
            if is_ending and write not in stored.put_off:
                id, key = write.row.id.removeprefix(schedule_rules.ID_PREFIX), write.row.once_key
                fields = {"key": key} if write.has_succeeded and key is not None else {}
                mark("stored", job=terms.job, id=id, began=began, born=born(os.getpid()), **fields)
        return stored

    if "PROBE_HOST" in os.environ:  # not in the driver or a producer, which import the app too
        TaskMachine.subscribed = note_subscription
        TaskMachine.delivered = note_delivery
        LoopMachine.on_copy = note_done_slot
        KeyClaims._exchange = note_keys_of_messages
        endings.store = note_rows


def install_in_a_supervisor():
    """It imports none of the app, so its `sitecustomize` calls this."""
    message, connected = Entry.message, OpenQueries.connected

    def note_relaying(self, *arguments):
        if self.kind == "task":
            mark("relaying", job=self.target.rpartition(".")[2], id=json.loads(self.details)["id"])
        return message(self, *arguments)

    def note_connection(self, *arguments, **options):
        mark("connected")  # the checker does not read it, but whoever looks into a repeat will want to
        connected(self, *arguments, **options)

    Entry.message, OpenQueries.connected = note_relaying, note_connection
