"""Messages that wait in the store for the broker: sends in a transaction, and dead letters of work from the store."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from actors.broker.letters import messages_for
from actors.broker.messages import DeadLetter, Envelope, Message
from actors.broker.topology import EVENTS, Route, Topology
from actors.formats import Unreadable, decode
from actors.store.database import Database
from actors.store.sql import Script, inserts
from actors.tracked.rows import write

TAKEN_FOR = 10.0  # after this, another host may relay a row again
_AHEAD = 1.0  # a send for later stays here until shortly before its time
_ADD = "insert into perennial_outbox (app, kind, target, details, body, tries, made, due)"
DUE = "perennial_outbox where app = ? and due <= NOW"
_MADE = "cast(made * 1000000 as bigint)"  # a whole number, since PostgreSQL can be set to round floats
_ENVELOPES = msgspec.json.Decoder(Envelope)


class Entry(NamedTuple):
    seq: int
    kind: str  # "task", "event" or "letter"
    target: str  # the task's queue, or the event's name
    details: str  # JSON of all but the body
    body: bytes
    tries: int  # with this one
    made: int  # in microseconds

    def messages(
        self, topology: Topology, subscribers: Mapping[str, Sequence[str]], hooks: Iterable[str], now: float
    ) -> list[tuple[Route, Message]]:
        """Raises `Unreadable` for what a later release has written."""
        if self.kind == "letter":
            found = messages_for(DeadLetter.read(self.details, self.body), topology, hooks)
        elif self.kind == "event":
            route = topology.event(self.target, tuple(subscribers.get(self.target, ())))
            found = [(route, self._envelope().pack(is_event=True))]
        elif self.kind == "task" and (queue := topology.task_by_queue(self.target)):
            envelope = self._envelope()
            found = [(topology.after(envelope.due - now, queue), envelope.pack())]
        else:
            raise Unreadable(f"its kind is {self.kind!r:.40}")
        return [(route, message.as_twin()) for route, message in found] if self.tries > 1 else found

    def _envelope(self) -> Envelope:
        return replace(decode(_ENVELOPES, self.details), body=self.body)


def add(app: str, route: Route, envelopes: Sequence[Envelope], *, tried: bool = False) -> Script[None]:
    """`tried` says that the broker may have them already."""
    kind = "event" if route.exchange == EVENTS else "task"
    values = [
        (app, kind, route.key, write(replace(each, body=b"")), each.body, int(tried), max(0.0, each.wait - _AHEAD))
        for each in envelopes
    ]
    for statement in inserts(_ADD, "(?, ?, ?, ?, ?, ?, NOW, NOW + ?)", values):
        _ = yield statement


def add_letters(app: str, letters: Sequence[DeadLetter]) -> Script[None]:
    values = [(app, letter.describe(), letter.body) for letter in letters]
    for statement in inserts(_ADD, "(?, 'letter', '', ?, ?, 0, NOW, NOW)", values):
        _ = yield statement


def take(db: Database, app: str, most: int) -> list[Entry]:
    """By state, and not by a cursor over `seq`, which is not in the order of the commits."""
    rows = db.execute(
        "update perennial_outbox set due = NOW + ?, tries = tries + 1 where ROWID IN_ROWS("
        f"select ROWID from {DUE} order by due, seq limit ? SKIP_LOCKED))"
        f" returning seq, kind, target, details, body, tries, {_MADE}",
        *(TAKEN_FOR, app, most),
    )
    return [Entry(*row) for row in sorted(rows)]


def remove(db: Database, entries: Sequence[Entry]) -> None:
    """Only once the broker has confirmed them."""
    if entries:
        _change(db, "delete from perennial_outbox", entries)


def put_back(db: Database, entries: Sequence[Entry]) -> None:
    """The waits grow, so that a full queue's messages do not crowd out the others."""
    if entries:
        wait = "case when tries < 60 then tries else 60 end / 2.0"
        _change(db, f"update perennial_outbox set due = NOW + {wait}", entries)


def _change(db: Database, statement: str, entries: Sequence[Entry]) -> None:
    """`made` must match too: a row may have been deleted since, and SQLite then gives its `seq` to a new one."""
    numbers = ", ".join(str(entry.seq) for entry in entries)
    pairs = ", ".join(f"({entry.seq}, {entry.made})" for entry in entries)
    db.execute(f"{statement} where seq in ({numbers}) and (seq, {_MADE}) in (values {pairs})")
