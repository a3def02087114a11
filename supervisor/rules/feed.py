"""The format of the lifecycle feed."""

import msgspec

from actors.rules.formats import Time, decode
from actors.rules.heartbeats import Event
from actors.rules.messages import Message

FORMAT = "perennial.event.1"
FED = {"started", "succeeded", "retried", "dead", "snoozed", "stopped", "reseeded", "restarted"}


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


def pack(event: Event, app: str, host: str) -> Message:
    item = Item(event.event, event.job, event.id, event.attempt, event.duration, event.text, event.at, app, host)
    return Message(msgspec.json.encode(item), FORMAT)


_ITEMS = msgspec.json.Decoder(Item)


def unpack(message: Message) -> Item:
    return decode(_ITEMS, message.body)
