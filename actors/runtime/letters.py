"""Makes dead letters."""

import zlib
from datetime import UTC, datetime

from msgspec.structs import replace

from actors.rules.messages import DeadLetter, Envelope, short_id
from actors.rules.records import Failure
from actors.rules.retry import Outcome


def letter_for(job: str, envelope: Envelope, outcome: Outcome, host: str, now: float) -> DeadLetter:
    """Its id is the same if a crash has it made twice, so that readers can tell."""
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
    )


def letter_for_loop(job: str, failure: Failure, host: str, now: float, body: bytes = b"") -> DeadLetter:
    slot = Envelope(body, failure.id, int(failure.slot), failure.attempts)
    return replace(letter_for(job, slot, Outcome("failed", failure.error, failure.traceback), host, now), kind="loop")
