"""The format of the lifecycle feed: the events, such as a run's start or failure, that `tail` shows."""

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
