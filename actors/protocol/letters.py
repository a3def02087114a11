"""Builds dead letters, and the messages that store a letter and notify the `on_dead` hooks."""

import zlib
from collections.abc import Collection, Iterable
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from actors.formats import Unreadable, clip
from actors.masking import Mask
from actors.messages.envelope import DeadLetter, Envelope, Message, short_id
from actors.messages.headers import is_the_brokers
from actors.messages.topology import Route, Topology
from actors.protocol.loop_record import FailedSlot
from actors.retry import Outcome


class LetterRequest(Struct, frozen=True):
    """An actor's request that its supervisor store a dead letter.

    Storing a letter takes several publishes. The supervisor makes them, so an actor's crash cannot leave them half
    done.
    """

    number: int  # identifies the request in the supervisor's answer
    letter: DeadLetter
    hooks: list[str]  # the names of the `on_dead` jobs
    token: int = 0  # the token of the failed message, or 0 if another producer sent it
    query: int = 0  # the id of the actor's query about that message, or 0 if it made none


def letter_for(job: str, envelope: Envelope, outcome: Outcome, host: str, now: float) -> DeadLetter:
    """The dead letter of a failed task. If it is ever made twice it has the same id, so readers can spot duplicates."""
    return DeadLetter(
        id=short_id(job, envelope.id, zlib.crc32(envelope.body)),
        job=job,
        kind="task",
        message_id=envelope.id,
        error=outcome.text,
        traceback=outcome.traceback,
        attempts=envelope.attempt,
        sent=datetime.fromtimestamp(envelope.sent, UTC),
        died=datetime.fromtimestamp(now, UTC),
        host=host,
        body=envelope.body,
        headers=envelope.headers or {},
        types=envelope.types,
    )


def letter_for_loop(job: str, failure: FailedSlot, host: str, now: float, body: bytes = b"") -> DeadLetter:
    slot = Envelope(body, failure.id, int(failure.slot), failure.attempts)
    return replace(letter_for(job, slot, Outcome("failed", failure.error, failure.traceback), host, now), kind="loop")


def masked(letter: DeadLetter, names: Collection[str]) -> DeadLetter:
    """A copy of a letter to show, and never to replay. `names` are those of its job's `secret=`, if it is known."""
    mask = Mask(letter.body, letter.headers, names)
    body = mask.body
    return replace(
        letter,
        error=mask.text(letter.error),
        traceback=mask.text(letter.traceback),
        body=letter.body if body == letter.body.decode(errors="backslashreplace") else body.encode(),
        headers=mask.headers,
    )


def letter_in(message: Message) -> DeadLetter:
    """Reads a message from the dead letter queue.

    A message that cannot be read as a letter is wrapped in one that has no job, so its body and headers are kept.
    """
    try:
        letter = DeadLetter.unpack(message)
        return replace(letter, sent=_in_utc(letter.sent), died=_in_utc(letter.died))
    except Unreadable as error:
        id = short_id(message.id, message.body)
        never = datetime.fromtimestamp(0, UTC)
        headers = {str(name): str(value) for name, value in (message.headers or {}).items()}
        return DeadLetter(
            id=id,
            job="",
            kind="task",
            message_id=id,
            error=clip(f"not a dead letter of this release: {error}", 500),
            attempts=0,
            sent=never,
            died=never,
            host="",
            body=message.body,
            headers={name: text for name, text in headers.items() if not is_the_brokers(name)},
        )


def _in_utc(time: datetime) -> datetime:
    try:
        return datetime.fromtimestamp(time.timestamp(), UTC)
    except (ValueError, OverflowError):
        raise Unreadable(f"its time {time} is out of range") from None


def messages_for(letter: DeadLetter, topology: Topology, hooks: Iterable[str]) -> list[tuple[Route, Message]]:
    """The messages to publish for a letter: the letter itself, and a notice for each `on_dead` hook."""
    return [(topology.dead, letter.pack()), *((topology.task(hook), notice_of(letter).pack()) for hook in hooks)]


def notice_of(letter: DeadLetter) -> Envelope:
    """The task that tells an `on_dead` hook of a letter."""
    died = letter.died.timestamp()
    return Envelope(letter.body, short_id(letter.id, died), int(died), letter=letter.describe(), headers=letter.headers)
