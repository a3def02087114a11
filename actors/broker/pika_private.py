"""The only file that uses private names of pika. `NAMES` lists them, each with its reason.

Every new connection checks that they all exist, so a release of pika that lacks one is refused before it is used.
"""

import socket
import threading
from collections.abc import Callable
from typing import Any

import pika
from pika.channel import Channel

from actors.errors import UsageError

NAMES = {
    "Connection._connection": (
        "The plain connection inside the thread-safe one. A thread-safe channel adds a thread and a hand-over to each"
        " message, and does not say why the broker closed it."
    ),
    "Connection._ioloop_thread": "To notice that the I/O thread has crashed, and to wait for its end when closing.",
    "SelectConnection._transport": "It holds the socket.",
    "transport._sock": "To close the socket with no AMQP Close, as a forked child must.",
    "SelectConnection._next_channel_number": "To open a `ConsumerChannel`: pika has no hook for a channel's class.",
    "SelectConnection._channels": "To register a `ConsumerChannel`, so that it gets its frames.",
    "SelectConnection._add_channel_callbacks": "To free a `ConsumerChannel`'s number when it closes.",
    "Channel._on_deliver": "pika drops a message whose headers nest more than 32 deep. `ConsumerChannel` keeps it.",
    "Channel._consumers": "To close a channel without cancelling its consumers first.",
}


class ConsumerChannel(Channel):
    """A pika channel that also delivers messages with undecodable properties. Only pika's I/O thread may use it."""

    def _on_deliver(self, method_frame: Any, header_frame: Any, body: bytes) -> None:
        """Delivers a message whose properties pika could not decode, without them. pika would reject it for good."""
        header_frame.decode_error = None
        Channel._on_deliver(self, method_frame, header_frame, body)

    def close_without_cancelling(self) -> None:
        """Closes the channel, which requeues all its unacked messages in one step.

        `close` cancels the consumers first. If their node died between the two steps, the messages would stay with it.
        """
        self._consumers.clear()
        self.close()


class Internals:
    """The parts of one `pika.Connection` that its public interface does not offer."""

    def __init__(self, connection: pika.Connection) -> None:
        if missing := missing_names(connection):
            raise UsageError(
                f"pika {pika.__version__} has no {', '.join(missing)}, which this release needs."
                " Install a version that it supports: pip install 'pika>=1.5.2,<1.6'"
            )
        self.plain: pika.SelectConnection = connection._connection
        self.io_thread: threading.Thread = connection._ioloop_thread

    @property
    def socket(self) -> socket.socket | None:
        """The connection's socket, or None once the connection has ended."""
        transport: Any = self.plain._transport
        return None if transport is None else transport._sock

    def open_consumer_channel(self, on_open: Callable[[ConsumerChannel], None]) -> ConsumerChannel:
        """Does what `SelectConnection.channel` does, with our class. Only pika's I/O thread may call it."""
        if not self.plain.is_open:
            raise ConnectionError("the connection was closed")
        number = self.plain._next_channel_number()
        channel = ConsumerChannel(self.plain, number, lambda _: on_open(channel))
        self.plain._channels[number] = channel
        self.plain._add_channel_callbacks(number)
        channel.open()
        return channel


def missing_names(connection: pika.Connection) -> list[str]:
    """The entries of `NAMES` that the installed pika lacks."""
    owners: dict[str, object] = {"Connection": connection}
    if plain := getattr(connection, "_connection", None):
        owners["SelectConnection"] = plain
        owners["Channel"] = Channel(plain, 1, None)  # never opened
        if transport := getattr(plain, "_transport", None):  # a connection that has just ended has none
            owners["transport"] = transport
    missing = []
    for name in NAMES:
        owner, attribute = name.split(".")
        if owner in owners and not hasattr(owners[owner], attribute):
            missing.append(name)
    return missing
