"""Publishing with no confirm, on a channel that is opened at its first use."""

from collections.abc import Callable
from typing import Any

from actors.broker.frame_writer import FrameWriter, Outgoing


class CastChannel:
    """Its methods must be called on pika's I/O thread."""

    def __init__(self, connection: Any, writer: FrameWriter, on_close: Callable[[object, BaseException], None]) -> None:
        self._connection, self._writer, self._on_close = connection, writer, on_close
        self._channel: Any = None
        self._unwritten: list[Outgoing] = []

    def publish(self, outgoing: Outgoing) -> None:
        if not self._connection.is_open:
            return
        if self._channel is None:
            self._channel = self._connection.channel(on_open_callback=self._opened)
            self._channel.add_on_close_callback(self._on_close)
        if self._channel.is_open:
            self._writer.publish(self._channel, [outgoing])
        elif self._channel.is_opening:
            self._unwritten.append(outgoing)

    def _opened(self, channel: Any) -> None:
        unwritten, self._unwritten = self._unwritten, []
        self._writer.publish(channel, unwritten)
