"""The format of the lifecycle feed: the events, such as a run's start or failure, that `tail` shows."""

from collections import Counter

import msgspec

from actors.formats import Time, decode
from actors.messages.envelope import Message
from actors.protocol.actor_messages import LogEntry
from actors.retry import STEP_KINDS

FORMAT = "perennial.event.1"
# A duplicate or a postponed run has not called its handler, and is left out.
EVENT_KINDS = {"started", "reseeded", "restarted", *STEP_KINDS} - {"duplicate", "postponed"}


class Item(msgspec.Struct):
    event: str
    job: str
    id: str
    attempt: int
    duration: Time | None
    text: str
    at: Time
    app: str
    host: str


def pack(entry: LogEntry, app: str, host: str) -> Message:
    item = Item(entry.kind, entry.job, entry.id, entry.attempt, entry.duration, entry.text, entry.at, app, host)
    return Message(msgspec.json.encode(item), FORMAT)


_ITEMS = msgspec.json.Decoder(Item)


def unpack(message: Message) -> Item:
    return decode(_ITEMS, message.body)


class UnreadEvents:
    """Limits how many events are published with routing keys that nobody reads, so that a flood of failures is cheap.

    The events that are still published show when a reader has come.
    """

    _PERIOD = 0.1  # seconds
    _MOST_IN_A_PERIOD = 20  # of each key

    def __init__(self) -> None:
        self._unread: set[str] = set()
        self._published = Counter[str]()
        self._period_ends = 0.0

    def note_receipt(self, key: str, *, was_read: bool) -> None:
        (self._unread.discard if was_read else self._unread.add)(key)

    def admit(self, key: str, now: float) -> bool:
        """Counts the event, and returns whether to publish it."""
        if now >= self._period_ends:
            self._period_ends = now + self._PERIOD
            self._published.clear()
        self._published[key] += 1
        return key not in self._unread or self._published[key] <= self._MOST_IN_A_PERIOD
