"""The messages that one subscription has delivered, until they are stored. Only a few megabytes stay in memory.

The broker limits a consumer's prefetch by count alone, and a large message can follow any number of small ones. Nor can
the count be lowered on a queue whose order matters: a quorum queue puts what comes back behind what came back earlier,
so each consumer must take all that the one before it held. So the bodies that do not fit wait in temporary files.
"""

import contextlib
import itertools
import math
import os
import tempfile
import weakref
from typing import Literal

from msgspec.structs import replace

from actors.broker.subscription import Subscription
from actors.formats import Unreadable
from actors.messages.envelope import Envelope, Message
from actors.protocol.queries import Answer, Findings
from actors.store import sql

PREFETCH = 64
_SMALL = sql.MOST_BYTES // PREFETCH  # a body of this size always stays in memory
_UNANSWERED, _ASK_AGAIN = 15.0, 0.5


class _File:
    """It has no name, so it goes when this object or the process does."""

    def __init__(self, body: bytes) -> None:
        with tempfile.TemporaryFile() as file:
            file.write(body)
            file.flush()
            self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)


def token_in_doubt(message: Message, job: str, *, redelivered: bool, unrun: int | None) -> int:
    """Its token if it may have run as a plain task, before a deploy made the task tracked. Otherwise 0."""
    if not (redelivered or (message.headers and message.headers.get("twin"))):
        return 0
    try:
        envelope = Envelope.unpack(message, 0)
    except Unreadable:
        return 0
    token = envelope.token_for(job) if envelope.ours else 0
    return 0 if token == unrun and message.earlier_deliveries == 1 and not envelope.twin else token


class Arrival:
    def __init__(self, message: Message, tag: int, token: int, *, on_disk: bool) -> None:
        self.tag, self.token, self.size = tag, token, len(message.body)
        self.state: Literal["ready", "in doubt", "running elsewhere"] = "in doubt" if token else "ready"
        self.query, self.wake = 0, 0.0  # the open query about it, and when to stop waiting for that or to ask again
        self.known: Findings | None = None
        self._message, self._file = message, None
        if on_disk:
            with contextlib.suppress(OSError):  # with no room on disk, it stays in memory
                self._file = _File(message.body)
                self._message = replace(message, body=b"")

    def read(self) -> Message:
        if self._file is None:
            return self._message
        return replace(self._message, body=os.pread(self._file.descriptor, self.size, 0))


def findings_of(batch: list[Arrival]) -> Findings | None:
    answers = {id(each.known): each.known for each in batch if each.known}
    found = Findings()
    for known in answers.values():
        found.add(known)
    return found if answers else None


class Arrivals:
    """pika's I/O thread adds to it, the dispatcher settles doubts, and the store's thread takes from it."""

    def __init__(self, subscription: Subscription) -> None:
        self.subscription = subscription
        self._by_tag: dict[int, Arrival] = {}

    def __len__(self) -> int:
        return len(self._by_tag)

    @property
    def _all(self) -> list[Arrival]:
        return list(self._by_tag.copy().values())

    def add(self, message: Message, tag: int, token: int) -> None:
        size = len(message.body)
        is_too_much = size > _SMALL and size + sum(each.size for each in self._all) > sql.MOST_BYTES
        self._by_tag[tag] = Arrival(message, tag, token, on_disk=is_too_much)

    def to_ask(self, query: int, now: float) -> list[int]:
        """The tokens for a new query. A message whose query gets no answer is stored, and so may run twice."""
        due = [each for each in self._all if each.state != "ready" and now >= each.wake]
        for each in due:
            if each.query:
                each.state = "ready"
            each.query, each.wake = query, now + _UNANSWERED
        return [each.token for each in due if each.state != "ready"]

    def answered(self, answer: Answer, now: float) -> None:
        found = answer.findings
        for each in self._all:
            if each.query == answer.query and each.token in found.running - found.finished:
                each.state, each.query, each.wake = "running elsewhere", 0, now + _ASK_AGAIN
            elif each.query == answer.query:
                each.known = found
                each.state = "ready"

    @property
    def wake(self) -> float:
        """When `to_ask` must be called again."""
        return min((each.wake for each in self._all if each.state != "ready"), default=math.inf)

    def next_batch(self) -> list[Arrival]:
        """In the queue's order. It passes over only what is running as a plain task, which has no order."""
        first = itertools.takewhile(lambda each: each.state != "in doubt", self._all)
        return next(sql.in_batches((each for each in first if each.state == "ready"), lambda each: each.size), [])

    def acknowledge(self, batch: list[Arrival]) -> None:
        """Once it is stored."""
        if self._all[: len(batch)] == batch:
            self.subscription.ack(through=batch[-1].tag)
        else:
            self.subscription.ack(*(each.tag for each in batch))
        for each in batch:
            del self._by_tag[each.tag]
