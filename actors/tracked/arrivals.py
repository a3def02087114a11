"""Buffers the messages that one subscription has delivered, until they are stored.

Only a few megabytes stay in memory, and further bodies wait in temporary files. The prefetch cannot bound the memory,
since it counts messages, not bytes. Nor can we lower the prefetch on a queue whose order matters. A quorum queue puts
requeued messages behind those that were requeued earlier, so to keep the order, each consumer must take all that the
previous consumer held.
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
_SMALL = sql.MOST_BYTES // PREFETCH  # a body of up to this size always stays in memory
_QUERY_TIMEOUT = 15.0
_ASK_AGAIN = 0.5  # the wait between queries about a message that is running elsewhere
_NOT_IN_DOUBT = 0  # the token given to a message that cannot have run already
_NO_QUERY = 0


class _File:
    """A body in a temporary file. The file has no name, so it is deleted with this object or with the process."""

    def __init__(self, body: bytes) -> None:
        with tempfile.TemporaryFile() as file:
            file.write(body)
            file.flush()
            self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)


def token_in_doubt(message: Message, job: str, *, redelivered: bool, unrun: int | None) -> int:
    """Returns the message's token if it may have run already, or else `_NOT_IN_DOUBT`, which is false.

    A message can have run as a plain task, before a deploy made the task tracked. `unrun` is the token of the message
    that woke this job from sleep. The supervisor took that message and requeued it, so it is marked as redelivered
    although it has not run.
    """
    if not (redelivered or (message.headers and message.headers.get("twin"))):
        return _NOT_IN_DOUBT
    try:
        envelope = Envelope.unpack(message, 0)
    except Unreadable:
        return _NOT_IN_DOUBT
    token = envelope.token_for(job) if envelope.ours else _NOT_IN_DOUBT
    return _NOT_IN_DOUBT if token == unrun and message.earlier_deliveries == 1 and not envelope.twin else token


class Arrival:
    """A message that the broker has delivered, and that waits to become a row in the store.

    A redelivered message may have run already (see `token_in_doubt`). Then we first ask the supervisors whether it has.
    """

    def __init__(self, message: Message, tag: int, token: int, *, on_disk: bool) -> None:
        self.tag = tag
        self.token = token
        self.size = len(message.body)
        self.state: Literal["ready", "in doubt", "running elsewhere"] = "in doubt" if token else "ready"
        self.query = _NO_QUERY  # the id of the open query about this message
        self.wake = 0.0  # when to give up on that query, or to ask again
        self.known: Findings | None = None  # the answer to the query
        self._message = message
        self._file = None
        if on_disk:
            with contextlib.suppress(OSError):  # if the disk is full, the body stays in memory
                self._file = _File(message.body)
                self._message = replace(message, body=b"")

    def read(self) -> Message:
        if self._file is None:
            return self._message
        return replace(self._message, body=os.pread(self._file.descriptor, self.size, 0))


def findings_of(batch: list[Arrival]) -> Findings | None:
    """Merges the answers about the batch's messages. Returns None if there are no answers."""
    answers = {id(each.known): each.known for each in batch if each.known}
    found = Findings()
    for known in answers.values():
        found.add(known)
    return found if answers else None


class Arrivals:
    """One subscription's unacked messages, which three threads share.

    pika's I/O thread adds messages. The dispatcher asks the supervisors about those that may have run already. The
    store's thread stores and acks them.
    """

    def __init__(self, subscription: Subscription) -> None:
        self.subscription = subscription
        self._by_tag: dict[int, Arrival] = {}

    def __len__(self) -> int:
        return len(self._by_tag)

    @property
    def _all(self) -> list[Arrival]:
        """A snapshot in the order of delivery, which is safe while other threads change the dict."""
        return list(self._by_tag.copy().values())

    def add(self, message: Message, tag: int, token: int) -> None:
        size = len(message.body)
        is_too_much = size > _SMALL and size + sum(each.size for each in self._all) > sql.MOST_BYTES
        self._by_tag[tag] = Arrival(message, tag, token, on_disk=is_too_much)

    def begin_query(self, query: int, now: float) -> list[int]:
        """Assigns the messages that need asking about to a new query, and returns their tokens.

        A message whose last query got no answer in time becomes ready to store, and so may run twice.
        """
        due = [each for each in self._all if each.state != "ready" and now >= each.wake]
        for each in due:
            if each.query:
                each.state = "ready"
            each.query = query
            each.wake = now + _QUERY_TIMEOUT
        return [each.token for each in due if each.state != "ready"]

    def answered(self, answer: Answer, now: float) -> None:
        found = answer.findings
        for each in self._all:
            if each.query == answer.query and each.token in found.running - found.finished:
                each.state = "running elsewhere"
                each.query = _NO_QUERY
                each.wake = now + _ASK_AGAIN
            elif each.query == answer.query:
                each.known = found
                each.state = "ready"

    @property
    def wake(self) -> float:
        """When `begin_query` must be called again."""
        return min((each.wake for each in self._all if each.state != "ready"), default=math.inf)

    def next_batch(self) -> list[Arrival]:
        """The next messages to store, in the queue's order. It stops at the first that may have run already.

        A message that is still running elsewhere as a plain task is skipped, since plain tasks have no order.
        """
        first = itertools.takewhile(lambda each: each.state != "in doubt", self._all)
        return next(sql.in_batches((each for each in first if each.state == "ready"), lambda each: each.size), [])

    def acknowledge(self, batch: list[Arrival]) -> None:
        """Acks the batch and forgets it. Call this only after the batch has been stored."""
        if self._all[: len(batch)] == batch:
            self.subscription.ack(through=batch[-1].tag)
        else:
            self.subscription.ack(*(each.tag for each in batch))
        for each in batch:
            del self._by_tag[each.tag]
