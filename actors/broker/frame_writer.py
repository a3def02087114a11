"""Makes the frames of our messages, and sends all frames at the end of each turn of pika's I/O loop.

pika builds five objects for each message, and asks the kernel whether it may write before it does. Both lie between
a send and its handler.
"""

import ssl
import struct
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from actors.broker.frame_reader import BODY, EXPIRATION, FRAME, HEADER, HEADERS, ID, METHOD, MODE, TIMESTAMP, TYPE
from actors.broker.messages import Message
from actors.broker.topology import Route

Outgoing = tuple[Route, Message]

_PUBLISH = struct.pack(">HHH", 60, 40, 0)
_CONTENT = struct.Struct(">HHQH")  # its class, a field that is not used, the body's size and the property flags
_PERSISTENT, _END = b"\x02", b"\xce"
_AT_ONCE = 2**16  # bytes. More would hardly fit in the socket's buffer


class FrameWriter:
    """Its methods must be called on pika's I/O thread."""

    def __init__(self, connection: Any, encode_table: Callable[[list[bytes], Any], object]) -> None:
        self._connection, self._encode_table = connection, encode_table
        self._frames: list[bytes] = []

    def install(self) -> None:
        loop = self._connection.ioloop

        def end_turn() -> None:
            loop.process_timeouts()
            if self._frames:
                self._flush()

        loop._poller._process_timeouts, self._connection._adapter_emit_data = end_turn, self._frames.append
        loop.add_callback_threadsafe(lambda: None)  # the turn that is under way will not end in our way

    def publish(self, channel: Any, batch: Iterable[Outgoing]) -> None:
        channel._raise_if_not_open()
        number, longest, frames = channel.channel_number, self._connection._body_max_length, self._frames
        for route, message in batch:
            method = _PUBLISH + _short(route.exchange) + _short(route.key) + route.mandatory.to_bytes()
            frames.append(_frame(METHOD, number, method) + _frame(HEADER, number, self._header(route, message)))
            for start in range(0, len(body := message.body), longest):
                frames.append(_frame(BODY, number, body[start : start + longest]))

    def _header(self, route: Route, message: Message) -> bytes:
        flags, properties = MODE, _PERSISTENT
        if message.headers is not None:
            flags, properties = flags | HEADERS, self._table(message.headers) + properties
        if route.expiration is not None:
            flags, properties = flags | EXPIRATION, properties + _short(route.expiration)
        if message.id is not None:
            flags, properties = flags | ID, properties + _short(message.id)
        if message.timestamp is not None:
            flags, properties = flags | TIMESTAMP, properties + message.timestamp.to_bytes(8)
        if message.type is not None:
            flags, properties = flags | TYPE, properties + _short(message.type)
        return _CONTENT.pack(60, 0, len(message.body), flags) + properties

    def _table(self, headers: Mapping[str, Any]) -> bytes:
        pieces: list[bytes] = []
        self._encode_table(pieces, headers)
        return b"".join(pieces)

    def _flush(self) -> None:
        """What the socket does not take at once is left to pika, which also finds out why."""
        frames, transport = self._frames.copy(), self._connection._transport
        self._frames.clear()
        if transport is None:
            return
        is_encrypted = isinstance(transport._sock, ssl.SSLSocket)  # then only pika knows how to go on with a write
        if not (is_encrypted or transport.get_write_buffer_size()) and sum(map(len, frames)) <= _AT_ONCE:
            data = b"".join(frames)
            try:
                frames = [data[transport._sock.send(data) :]]
            except OSError:
                frames = [data]
        for frame in filter(None, frames):
            transport.write(frame)


def _frame(kind: int, channel: int, payload: bytes) -> bytes:
    return FRAME.pack(kind, channel, len(payload)) + payload + _END


def _short(text: str | bytes) -> bytes:
    """pika leaves another producer's text as bytes if it is not UTF-8, and we may pass such a message on."""
    data = text.encode() if isinstance(text, str) else text
    return len(data).to_bytes() + data
