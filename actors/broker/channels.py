"""Passes our messages to and from pika's plain channels. All of this runs on pika's I/O thread."""

from collections.abc import Callable, Iterable
from typing import Any

import pika
from pika.channel import Channel

from actors.messages.envelope import Message
from actors.messages.topology import Route

Outgoing = tuple[Route, Message]

_PERSISTENT = 2
# RabbitMQ 3's default limit on a message's size. A longer body is cut to this length: it can only become a dead letter,
# and that could not be published whole.
_LONGEST_BODY = 128 * 2**20


def publish(channel: Channel, batch: Iterable[Outgoing]) -> None:
    for route, message in batch:
        headers: Any = message.headers
        properties = pika.BasicProperties(
            delivery_mode=_PERSISTENT,
            expiration=route.expiration,
            type=message.type,
            message_id=message.id,
            timestamp=message.timestamp,
            headers=headers,
        )
        channel.basic_publish(route.exchange, route.key, message.body, properties, route.mandatory)


def message_of(properties: Any, body: bytes) -> Message:
    return Message(
        body[:_LONGEST_BODY], properties.type, properties.message_id, properties.timestamp, properties.headers
    )


class CastChannel:
    """A channel for casts, which are publishes that wait for no confirm. It is opened at its first use."""

    def __init__(self, connection: pika.SelectConnection, on_close: Callable[[object, BaseException], None]) -> None:
        self._connection = connection
        self._on_close = on_close
        self._channel: Channel | None = None
        self._unwritten: list[Outgoing] = []  # waiting for the channel to open

    def publish(self, outgoing: Outgoing) -> None:
        if not self._connection.is_open:
            return
        if self._channel is None:
            self._channel = self._connection.channel(on_open_callback=self._opened)
            self._channel.add_on_close_callback(self._on_close)
        if self._channel.is_open:
            publish(self._channel, [outgoing])
        elif self._channel.is_opening:
            self._unwritten.append(outgoing)

    def _opened(self, channel: Channel) -> None:
        unwritten = self._unwritten
        self._unwritten = []
        publish(channel, unwritten)
