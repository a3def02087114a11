"""Reads the commonest delivery straight from the socket's bytes, and leaves every other frame to pika.

pika makes a dozen objects of each message's three frames, which is a third of all that a quick task costs. Our own
tasks, on their first delivery, all have the same four properties and no headers, so they need none of that. Nor do
loops' copies and what hosts tell each other, which have only two.
"""

import struct
from collections.abc import Callable
from typing import Any

from actors.broker.messages import Message

Deliver = Callable[[Message, int, bool, str], None]  # the message, its tag, whether it is redelivered, its routing key

FRAME = struct.Struct(">BHI")  # its type, its channel and the size of its payload, which a last byte follows
METHOD, HEADER, BODY = 1, 2, 3
HEADERS, MODE, EXPIRATION, ID, TIMESTAMP, TYPE = 1 << 13, 1 << 12, 1 << 8, 1 << 7, 1 << 6, 1 << 5  # property flags
_DELIVER = struct.pack(">HH", 60, 60)
_TAG = struct.Struct(">Q?B")  # the delivery's tag, whether it is redelivered, and the length of the exchange's name
# A header frame up to the length of its first text: the frame's own fields, the body's size and the property flags.
_PROPERTIES = struct.Struct(">BHI4xQHxB")
_TIMESTAMP = struct.Struct(">QB")  # and the length of the type
_TYPED, _OF_A_TASK = MODE | TYPE, MODE | ID | TIMESTAMP | TYPE


class FrameReader:
    def __init__(self, connection: Any) -> None:
        self.consumers: dict[tuple[int, bytes], Deliver] = {}  # by channel and consumer tag
        self._connection, self._to_pika = connection, connection._on_data_available
        self._rest = b""

    def install(self) -> None:
        """Takes the place of the connection's own reader. It must be called on pika's I/O thread."""
        self._rest = bytes(self._connection._frame_buffer)
        self._connection._frame_buffer.clear()
        self._connection._on_data_available = self._read

    def _read(self, data: bytes) -> None:
        data, at = self._rest + data, 0
        while len(data) >= at + FRAME.size:
            kind, channel, size = FRAME.unpack_from(data, at)
            if (end := at + size + 8) > len(data):
                break
            if kind == METHOD and (after := self._deliver(data, at + FRAME.size, end, channel)):
                self._connection.bytes_received += after - at  # by which pika knows that the broker is alive
                at = after
            else:
                self._to_pika(data[at:end])
                at = end
        self._rest = data[at:]

    def _deliver(self, data: bytes, method: int, header: int, channel: int) -> int:
        """Gives the end of the message, or 0 if it is not of our kind or has not all arrived."""
        if not data.startswith(_DELIVER, method):
            return 0
        at = method + 5 + data[method + 4]
        if not (deliver := self.consumers.get((channel, data[method + 5 : at]))):
            return 0
        try:
            tag, redelivered, exchange_size = _TAG.unpack_from(data, at)
            key = data[at + _TAG.size + exchange_size + 1 : header - 1].decode()
            kind, header_channel, size, body_size, flags, id_size = _PROPERTIES.unpack_from(data, header)
            body = header + size + 8
            if kind != HEADER or header_channel != channel or flags not in (_OF_A_TASK, _TYPED):
                return 0
            end: int = body + body_size + 8
            if FRAME.unpack_from(data, body) != (BODY, channel, body_size) or end > len(data):
                return 0
            at, id, timestamp = header + _PROPERTIES.size, None, None
            if flags == _OF_A_TASK:
                id, (timestamp, _) = data[at : at + id_size].decode(), _TIMESTAMP.unpack_from(data, at + id_size)
                at += id_size + _TIMESTAMP.size
            type = data[at : body - 1].decode()
        except (struct.error, UnicodeError):
            return 0
        deliver(Message(data[body + FRAME.size : end - 1], type, id, timestamp), tag, redelivered, key)
        return end
