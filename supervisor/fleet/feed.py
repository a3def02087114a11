"""The format of the lifecycle feed."""

import msgspec

from actors.broker.messages import Message
from actors.formats import Time, decode
from actors.protocol.actor_messages import LogEntry

FORMAT = "perennial.event.1"
EVENT_KINDS = {
    "started",
    "succeeded",
    "retried",
    "dead",
    "snoozed",
    "interrupted",
    "stopped",
    "expired",
    "cancelled",
    "reseeded",
    "restarted",
}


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
