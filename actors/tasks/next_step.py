"""What becomes of a message once its run has ended: nothing more, a new copy to run later, or a dead letter."""

from msgspec.structs import replace

from actors.durations import LONGEST
from actors.messages.envelope import DeadLetter, Envelope, digest, new_id
from actors.protocol.letters import letter_for
from actors.protocol.queries import Ending
from actors.retry import NextStep, RetryPolicy, next_step


def follow_up(
    job: str, envelope: Envelope, ending: Ending, policy: RetryPolicy, host: str, draw: float
) -> tuple[NextStep, Envelope | DeadLetter | None]:
    """Returns the next step for a run that did not succeed, and the copy or dead letter to publish, if any.

    Any actor that gets the message makes the same copy, so a second copy is recognised as a duplicate (task rule 6).
    """
    attempt = max(envelope.attempt, min(envelope.attempt + ending.attempts - 1, policy.attempts))
    first_failure = envelope.first_failure
    if ending.outcome.kind == "failed":
        first_failure = policy.first_failure(first_failure, envelope.attempt, ending.at)
    then = next_step(ending.outcome, attempt, policy, draw, ending.at - first_failure)
    if then.kind == "dead":
        return then, letter_for(job, replace(envelope, id=ending.id, attempt=attempt), ending.outcome, host, ending.at)
    if then.wait is None:
        return then, None
    if then.kind == "interrupted" and envelope.expires:  # the run began in time, so its repeat must not expire
        envelope = replace(envelope, expires=ending.at + LONGEST)
    if 0 < envelope.expires < ending.at + then.wait and then.kind != "suspended":
        return NextStep("expired"), None
    # Other producers may reuse an id, so the copies of two of their messages must not be taken for duplicates.
    round = digest(envelope.token_for(job) if envelope.ours else new_id())
    return then, replace(
        envelope,
        id=ending.id,
        attempt=then.attempt,
        due=ending.at + then.wait,
        wait=max(then.wait, 0.001),
        first_failure=first_failure if then.attempt > 1 else 0,
        round=round,
        redeliveries=0,
        forward_token=0,
        twin=False,
        alone=envelope.alone or ending.died,
    )


def draw_for(token: int) -> float:
    """The jitter of a retry's wait, from 0 to 1. It comes from the token, so that every actor computes the same."""
    return token % 1000 / 1000
