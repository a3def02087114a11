"""The messages that one subscription has delivered, until they are stored. Only a few megabytes stay in memory.

The broker limits a consumer's prefetch by count alone, and a large message can follow any number of small ones. Nor can
the count be lowered on a queue whose order matters: a quorum queue puts what comes back behind what came back earlier,
so each consumer must take all that the one before it held. So the bodies that do not fit wait in temporary files.
"""

import contextlib
import os
import tempfile
import weakref
from collections import deque

from msgspec.structs import replace

from actors.broker.messages import Message
from actors.broker.subscription import Subscription
from actors.store import sql

PREFETCH = 64
_SMALL = sql.MOST_BYTES // PREFETCH  # a body of this size always stays in memory


class _File:
    """It has no name, so it goes when this object or the process does."""

    def __init__(self, body: bytes) -> None:
        with tempfile.TemporaryFile() as file:
            file.write(body)
            file.flush()
            self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)


class Arrival:
    def __init__(self, message: Message, tag: int, *, on_disk: bool) -> None:
        self.tag, self.size = tag, len(message.body)
        self._message, self._file = message, None
        if on_disk:
            with contextlib.suppress(OSError):  # with no room on disk, it stays in memory
                self._file = _File(message.body)
                self._message = replace(message, body=b"")

    def read(self) -> Message:
        if self._file is None:
            return self._message
        return replace(self._message, body=os.pread(self._file.descriptor, self.size, 0))


class Arrivals:
    """pika's I/O thread adds to it, and the store's thread takes from it."""

    def __init__(self, subscription: Subscription) -> None:
        self.subscription = subscription
        self._waiting = deque[Arrival]()

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, message: Message, tag: int) -> None:
        size = len(message.body)
        is_too_much = size > _SMALL and size + sum(each.size for each in self._waiting.copy()) > sql.MOST_BYTES
        self._waiting.append(Arrival(message, tag, on_disk=is_too_much))

    def first_batch(self) -> list[Arrival]:
        return next(sql.in_batches(self._waiting.copy(), lambda each: each.size), [])

    def acknowledge(self, batch: list[Arrival]) -> None:
        """For the first batch, once it is stored."""
        self.subscription.ack(through=batch[-1].tag)
        for _ in batch:
            self._waiting.popleft()
