"""What to do with a message whose last holder vanished, so that only a guilty message spends an attempt."""

from msgspec.structs import replace

from actors.rules.messages import MOST_REDELIVERIES, Envelope
from actors.rules.retry import Outcome, Sequel
from actors.rules.verdicts import Verdict

WAIT = 1.0  # for the verdict of the holder's supervisor


def is_settled(token: int, verdict: Verdict | None) -> bool:
    """Whether the verdict is the last word. Any other may be from an earlier try of the same attempt."""
    return verdict is not None and verdict.fates[token] in ("returned", "died", "lost", "overdue")


def to_await_verdict(envelope: Envelope, token: int, now: float) -> Envelope:
    due = max(envelope.due, now + WAIT)
    return replace(
        envelope, token=token, redeliveries=envelope.redeliveries + 1, due=due, wait=max(envelope.wait, WAIT)
    )


def judge(envelope: Envelope, token: int, verdict: Verdict | None) -> tuple[Envelope, Outcome | None]:
    """The message as it goes on, and its outcome if it is not to run."""
    envelope = replace(envelope, token=token)
    match verdict and verdict.fates[token]:
        case "returned":
            return envelope, Outcome("duplicate", "it had succeeded before it was delivered again")
        case "died" | "lost" if verdict:
            envelope = replace(envelope, id=verdict.ids.get(token, envelope.id), alone=True)
            return envelope, Outcome("failed", verdict.cause, verdict.traceback)
        case "overdue" if verdict:
            return envelope, Outcome("rejected", verdict.cause)
        case _ if envelope.redeliveries >= MOST_REDELIVERIES:
            cause = f"its actor vanished {envelope.redeliveries} times with no word of why; it may bring down its host"
            return envelope, Outcome("rejected", cause)
        case "suspect":
            return replace(envelope, alone=True), None
        case _:
            return envelope, None


def next_round(envelope: Envelope, then: Sequel, now: float) -> Envelope:
    """The message that waits for a retry or a snooze. One that is only postponed keeps its claim to a verdict."""
    assert then.wait is not None
    if then.kind == "postponed":
        return replace(envelope, due=now + then.wait, wait=max(then.wait, 0.001))
    return replace(
        envelope, attempt=then.attempt, due=now + then.wait, wait=max(then.wait, 0.001), token=0, redeliveries=0
    )
