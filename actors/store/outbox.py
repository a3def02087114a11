"""Messages that wait in the store for the broker: sends in a transaction, and notices of dead letters."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from actors.formats import Unreadable, decode
from actors.messages.envelope import Envelope, Message
from actors.messages.topology import EVENTS, Route, Topology
from actors.store import sql, tables
from actors.store.database import Database
from actors.store.sql import Script

_AHEAD = 1.0  # a delayed message stays in the outbox until this many seconds before it is due
_ENVELOPES = msgspec.json.Decoder(Envelope)


class Entry(NamedTuple):
    """One row of the outbox, as a supervisor reads it in order to publish it."""

    seq: int
    kind: str  # "task", "event", or "others" for an event that only other apps may still lack
    target: str  # the task's queue, or the event's name
    details: str  # the message's envelope as JSON, without the body
    body: bytes
    tries: int  # including this try
    made: int  # when it was first due to leave, in microseconds

    def message(
        self, topology: Topology, subscribers: Mapping[str, Sequence[str]], now: float
    ) -> tuple[Route, Message]:
        """The message to publish, and its route. Raises `Unreadable` if the row is damaged."""
        try:
            return self._message(topology, subscribers, now)
        except (OverflowError, ValueError) as error:
            raise Unreadable(str(error)) from None

    def _message(
        self, topology: Topology, subscribers: Mapping[str, Sequence[str]], now: float
    ) -> tuple[Route, Message]:
        if self.kind in ("event", "others"):
            route = topology.event(self.target, tuple(subscribers.get(self.target, ())))
            message = self._envelope().pack(is_event=True)
            if self.kind == "others":
                message = message.for_other_apps(topology.app)
        elif self.kind == "task" and (queue := topology.task_by_queue(self.target)):
            envelope = self._envelope()
            route = topology.after(envelope.due - now, queue)
            message = envelope.pack()
        else:
            raise Unreadable(f"it is a {self.kind!r:.40} for {self.target!r:.80}")
        return route, message.as_twin() if self.tries > 1 else message

    def _envelope(self) -> Envelope:
        envelope = decode(_ENVELOPES, self.details)
        if max(len(envelope.id.encode()), len(self.target.encode())) > 255 or not 0 <= envelope.sent < 2**63:
            raise Unreadable("its id, its target or its time does not fit in a message")
        return replace(envelope, body=self.body)


def add(route: Route, envelopes: Sequence[Envelope], *, tried: bool = False) -> Script[None]:
    """A script that adds the messages. `tried` says that the broker may have them already."""
    values = {"kind": "event" if route.exchange == EVENTS else "task", "target": route.key, "tries": int(tried)}
    for some in sql.in_batches(envelopes, lambda envelope: len(envelope.body)):
        bodies, parts = sql.joined_bodies([envelope.body for envelope in some])
        batch = [
            {"details": sql.as_json(replace(envelope, body=b"")), "wait": max(0.0, envelope.wait - _AHEAD)} | part
            for envelope, part in zip(some, parts, strict=True)
        ]
        _ = yield tables.outbox.ADD, values | {"batch": batch, "bodies": bodies}


def take(db: Database, most: int, but: Sequence[int] = ()) -> list[Entry]:
    """Returns the first rows that are due, and counts a try for each. They stay in the outbox, in case we die.

    `but` has the `seq` of each row that the caller is publishing already.
    """
    rows = db.execute(tables.outbox.TAKE, most=most, bytes=sql.MOST_BYTES, batch=[{"held": seq} for seq in but])
    return [Entry(*columns) for columns in sorted(rows)]


def remove(db: Database, entries: Sequence[Entry]) -> None:
    """Deletes the rows. Call this only after the broker has confirmed their messages."""
    if entries:
        db.execute(tables.outbox.DELETE, batch=_named(entries))


def narrow(db: Database, events: Sequence[tuple[Entry, Sequence[str]]]) -> None:
    """For events that some subscribers' queues have missed: adds a message for each of those queues.

    The event's own row stays, but is published again only to other apps. We cannot tell whether their queues got it.
    """
    if events:
        with db.transaction():
            for entry, queues in events:
                for queue in queues:
                    db.queue(tables.outbox.COPY_FOR_QUEUE, seq=entry.seq, made=entry.made, queue=queue)
            db.queue(tables.outbox.KEEP_FOR_OTHER_APPS, batch=_named([entry for entry, _ in events]))


def put_back(db: Database, entries: Sequence[Entry]) -> None:
    """Schedules another try of messages that the broker has not confirmed."""
    if entries:
        db.execute(tables.outbox.PUT_BACK, batch=_named(entries))


def _named(entries: Sequence[Entry]) -> list[dict[str, int]]:
    return [{"seq": entry.seq, "made": entry.made} for entry in entries]
