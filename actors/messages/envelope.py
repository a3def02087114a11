"""The formats of tasks, events and dead letters in the broker."""

import hashlib
import math
import os
import zlib
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

import msgspec

from actors.formats import Count, Token, Unreadable, clip, decode
from actors.messages.headers import FIRST_FAILURE, from_amqp, to_amqp

TASK = "perennial.task.1"  # the AMQP `type` property gives the format and its version
TASK_2 = "perennial.task.2"  # for a task with `expires` or `types`, which a reader of version 1 would ignore
LETTER = "perennial.letter.1"
LETTER_2 = "perennial.letter.2"  # for a letter with `types`
MARKER = "perennial.marker.1"
PROBE = "perennial.probe.1"
_SHORTEST_CAP = 5.0  # `Envelope.hop` never caps a wait at fewer seconds than this


class Message(msgspec.Struct):
    """The parts of an AMQP message that we use."""

    body: bytes
    type: str | None = None
    id: str | None = None
    timestamp: int | None = None
    headers: Mapping[str, Any] | None = None

    @property
    def earlier_deliveries(self) -> int:
        """How often the broker has delivered the message before. Meaningful only if it is flagged as redelivered."""
        count = (self.headers or {}).get("x-delivery-count")
        return max(1, count) if isinstance(count, int) else 1

    def as_twin(self) -> "Message":
        """Marks a task as a possible duplicate, so that the actor that gets it first asks whether it has run.

        See task rule 6 in docs/explanation/protocol.md.
        """
        if self.type not in (TASK, TASK_2):
            return self
        return msgspec.structs.replace(self, headers={**(self.headers or {}), "twin": True})

    def for_other_apps(self, app: str) -> "Message":
        """Marks a second copy of an event, so that this app's subscribers drop it. They get copies of their own."""
        return msgspec.structs.replace(self, headers={**(self.headers or {}), "not-for": app})

    def is_not_for(self, app: str) -> bool:
        return self.headers is not None and self.headers.get("not-for") == app and self.type in (TASK, TASK_2)


def new_id() -> str:
    return os.urandom(16).hex()


def new_ids(count: int) -> list[str]:
    return os.urandom(16 * count).hex(" ", 16).split()


def digest(*parts: object) -> int:
    """A 64-bit hash of the parts, which is the same in every process. It is never 0, which stands for "no token"."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), signed=True) or 1


class Envelope(msgspec.Struct):
    """A task or an event in transit: its encoded arguments, and the state of its delays and retries."""

    body: bytes
    id: str
    sent: int
    attempt: int = 1
    due: float = 0
    wait: float = 0  # the length of the whole delay until `due`, by the clock of the host that set it
    round: int = 0  # a new value at each retry, snooze and replay, which gives that run a token of its own
    redeliveries: int = 0  # how often earlier copies were delivered just before a host vanished
    forward_token: int = 0  # a new value each time that it is republished without running; the header `token`
    twin: bool = False  # the broker may hold a duplicate of this message, as after a publish with no confirm
    alone: bool = False  # the message may have killed an actor, so no other may run beside it
    replayed: bool = False
    letter: str | None = None  # in a message to an `on_dead` hook: the dead letter as JSON, without its body
    expires: float = 0  # the task is not started after this time; 0 for never
    types: str | None = None
    headers: dict[str, str] | None = None  # the user's headers
    ours: bool = True  # sent by this library. Other producers may reuse an id, so equal ids do not prove a duplicate
    first_failure: float = 0  # the time from which the retry policy's `give_up_after` counts

    def pack(self, *, is_event: bool = False) -> Message:
        """Builds the AMQP message.

        An event stays at version 1 even if it has `types`, so that other services' older subscribers can read its body.
        """
        headers = {
            "attempt": self.attempt if self.attempt > 1 else 0,
            "due": self._due_ms,
            "wait": math.ceil(self.wait * 1000),
            "round": self.round,
            "redeliveries": self.redeliveries,
            "token": self.forward_token,
            "twin": self.twin,
            "alone": self.alone,
            "replayed": self.replayed,
            "letter": self.letter,
            "expires": round(self.expires * 1000),
            "types": self.types,
            FIRST_FAILURE: round(self.first_failure * 1000),
        }
        table: dict[str, Any] = {name: value for name, value in headers.items() if value}
        if self.headers:
            table |= to_amqp(self.headers)
        version = TASK_2 if self.expires or (self.types and not is_event) else TASK
        return Message(self.body, version, self.id, self.sent, table or None)

    @staticmethod
    def unpack(message: Message, now: float) -> "Envelope":
        """Reads an AMQP message, which may be another producer's. Raises `Unreadable` for a format that is too new."""
        sent = min(message.timestamp or int(now), int(now))
        known = message.type == TASK or message.type == TASK_2
        if not known or type(message.id) is not str:
            if not known and isinstance(message.type, str) and message.type.startswith("perennial."):
                raise Unreadable(f"its format is {message.type!r}, and this release reads up to {TASK_2!r}")
            envelope = Envelope(message.body, message.id if isinstance(message.id, str) else new_id(), sent, ours=False)
            envelope.headers = from_amqp(message.headers, ours=False) if message.headers else None
            return envelope
        envelope = Envelope(message.body, message.id, sent)
        if message.headers:
            try:
                headers = msgspec.convert(message.headers, _Headers)
            except msgspec.ValidationError as error:
                raise Unreadable(f"a header is wrong: {clip(str(error), 200)}") from None
            envelope.attempt = max(1, headers.attempt)
            envelope.due = headers.due / 1000
            envelope.wait = headers.wait / 1000
            envelope.first_failure = headers.first_failure / 1000
            envelope.round = headers.round
            envelope.forward_token = headers.token
            envelope.twin = headers.twin
            envelope.redeliveries = headers.redeliveries
            envelope.expires = headers.expires / 1000
            envelope.types = headers.types
            envelope.headers = from_amqp(message.headers, ours=True)
            envelope.alone = headers.alone
            envelope.replayed = headers.replayed
            envelope.letter = headers.letter
        return envelope

    def hop(self, now: float) -> float:
        """How long the message must still wait.

        The result is capped at the whole delay, so that a host whose clock is far behind does not hold the task longer.
        """
        return min(self.due - now, max(self.wait, _SHORTEST_CAP)) if self.wait else self.due - now

    @property
    def due_by(self) -> float:
        """The time from which the task's lifetime counts. A second is added because `sent` is rounded down."""
        return max(self.sent + 1, self.due)

    @property
    def _due_ms(self) -> int:
        return math.ceil(round(self.due * 1000, 2))  # without `round`, float error could add a millisecond each hop

    def token_for(self, job: str) -> int:
        """A hash that identifies this attempt at the message, and is the same in every actor.

        Another producer's message is identified by its body and not by its id, since we may have made that id up.
        """
        checksum = zlib.crc32(self.body)
        if self.due or self.replayed:
            return digest(job, self.id, checksum, self.attempt, self.round or self._due_ms)
        return digest(job, self.ours and self.id, checksum, self.attempt)


class _Headers(msgspec.Struct):
    """The AMQP headers that `Envelope.pack` writes, for validating them. Times are in milliseconds."""

    attempt: Count = 1
    due: Count = 0
    wait: Count = 0
    redeliveries: Count = 0
    round: Token = 0
    token: Token = 0
    twin: bool = False
    alone: bool = False
    replayed: bool = False
    letter: str | None = None
    expires: Count = 0
    first_failure: Count = msgspec.field(default=0, name=FIRST_FAILURE)
    types: str | None = None


class DeadLetter(msgspec.Struct, kw_only=True, frozen=True):
    """Work that failed for good. `body` holds the message's original bytes."""

    id: str
    job: str
    kind: Literal["loop", "task"]
    message_id: str
    error: str
    traceback: str = ""
    attempts: Count
    sent: datetime
    died: datetime
    host: str
    body: bytes = b""
    headers: dict[str, str] = {}
    types: str | None = None  # the arguments' `types` header, which a replay needs

    def describe(self) -> str:
        """The letter as JSON, without its body."""
        fields = msgspec.structs.asdict(self) | {"body": b""}
        return msgspec.json.encode({k: v for k, v in fields.items() if v or k not in ("headers", "types")}).decode()

    def pack(self) -> Message:
        version = LETTER_2 if self.types else LETTER
        return Message(self.body, version, self.id, int(self.died.timestamp()), {"letter": self.describe()})

    @staticmethod
    def read(description: object, body: bytes) -> "DeadLetter":
        """Rebuilds a letter from the text of `describe` and its body."""
        if not isinstance(description, str):
            raise Unreadable("it has no `letter` header")
        return msgspec.structs.replace(decode(_LETTERS, description), body=body)

    @staticmethod
    def unpack(message: Message) -> "DeadLetter":
        if message.type not in (LETTER, LETTER_2):
            raise Unreadable(f"its format is {message.type!r}, and this release reads up to {LETTER_2!r}")
        return DeadLetter.read((message.headers or {}).get("letter"), message.body)


_LETTERS = msgspec.json.Decoder(DeadLetter)


def short_id(*parts: object) -> str:
    """`digest` as 16 hex digits."""
    return f"{digest(*parts) % 2**64:016x}"
