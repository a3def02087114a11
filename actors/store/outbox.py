"""Messages that wait in the store for the broker: sends in a transaction, and notices of dead letters."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from actors.broker.messages import Envelope, Message
from actors.broker.topology import EVENTS, Route, Topology
from actors.formats import Unreadable, decode
from actors.store import sql, tables
from actors.store.database import Database
from actors.store.sql import Script

TAKEN_FOR = 10.0  # after this, another host may relay a row again
_AHEAD = 1.0  # a send for later stays here until shortly before its time
_ENVELOPES = msgspec.json.Decoder(Envelope)


class Entry(NamedTuple):
    seq: int
    kind: str  # "task" or "event"
    target: str  # the task's queue, or the event's name
    details: str  # JSON of all but the body
    body: bytes
    tries: int  # with this one
    made: int  # in microseconds

    def message(
        self, topology: Topology, subscribers: Mapping[str, Sequence[str]], now: float
    ) -> tuple[Route, Message]:
        """Raises `Unreadable` for what a later release has written."""
        if self.kind == "event":
            route = topology.event(self.target, tuple(subscribers.get(self.target, ())))
            message = self._envelope().pack(is_event=True)
        elif self.kind == "task" and (queue := topology.task_by_queue(self.target)):
            envelope = self._envelope()
            route, message = topology.after(envelope.due - now, queue), envelope.pack()
        else:
            raise Unreadable(f"its kind is {self.kind!r:.40}")
        return route, message.as_twin() if self.tries > 1 else message

    def _envelope(self) -> Envelope:
        return replace(decode(_ENVELOPES, self.details), body=self.body)


def add(route: Route, envelopes: Sequence[Envelope], *, tried: bool = False) -> Script[None]:
    """`tried` says that the broker may have them already."""
    values = {"kind": "event" if route.exchange == EVENTS else "task", "target": route.key, "tries": int(tried)}
    for some in sql.in_batches(envelopes, lambda envelope: len(envelope.body)):
        bodies, parts = sql.joined_bodies([envelope.body for envelope in some])
        batch = [
            {"details": sql.as_json(replace(envelope, body=b"")), "wait": max(0.0, envelope.wait - _AHEAD)} | part
            for envelope, part in zip(some, parts, strict=True)
        ]
        _ = yield tables.outbox.ADD, values | {"batch": batch, "bodies": bodies}


def take(db: Database, most: int) -> list[Entry]:
    rows = db.execute(tables.outbox.TAKE, seconds=TAKEN_FOR, most=most, bytes=sql.MOST_BYTES)
    return [Entry(*columns) for columns in sorted(rows)]


def remove(db: Database, entries: Sequence[Entry]) -> None:
    """Only once the broker has confirmed them."""
    if entries:
        db.execute(tables.outbox.DELETE, batch=_named(entries))


def put_back(db: Database, entries: Sequence[Entry]) -> None:
    if entries:
        db.execute(tables.outbox.PUT_BACK, batch=_named(entries))


def _named(entries: Sequence[Entry]) -> list[dict[str, int]]:
    return [{"seq": entry.seq, "made": entry.made} for entry in entries]
