"""One attempt at a message or at a spare line's row: decode it, claim its key, run it, and decide what follows."""

import math
import time
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from actors.broker.messages import DeadLetter, Envelope, digest
from actors.durations import show
from actors.jobs import Queued, Task
from actors.process.work_queue import JobQueue, Work
from actors.protocol.queries import Ending
from actors.protocol.run_table import RunTable, Stage
from actors.retry import SUCCEEDED, NextStep, Outcome
from actors.run import Run
from actors.tasks.next_step import draw_for, follow_up
from actors.telemetry.runs import Observation

if TYPE_CHECKING:
    from actors.store.claims import Claims

_SUCCESS = NextStep("succeeded")


class Attempt(Work):
    """One run of a task. Its subclasses say where retries and dead letters go."""

    host: str
    skips_failed_keys = False
    claims: "Claims | None" = None
    claimed = False
    _reported = False  # by an earlier holder of the message

    def __init__(
        self,
        job: Queued[Any, Any],
        job_queue: JobQueue,
        claims: "Claims | None",
        envelope: Envelope,
        token: int,
        ending: Ending | None = None,
    ) -> None:
        """With an `ending` it has run already, and none of the user's code is called."""
        self.job, self.job_queue, self.envelope, self.token, self.ending = job, job_queue, envelope, token, ending
        self.timeout, self.retry = job.timeout, job.retry
        if job.once_per:
            self.claims, self.blocks = claims, True
        if ending:
            self.run = Run(job.name, ending.id, envelope.attempt, None, ending.key, envelope.sent, envelope.headers)
            self.known_outcome, self.stage = ending.outcome, Stage.OURS
            self._reported = ending.logged
        else:
            self.run = Run(job.name, envelope.id, envelope.attempt, None, None, envelope.sent, envelope.headers)
            self.alone, self.stage = envelope.alone, Stage.ASYNC if job.is_async else Stage.PLAIN

    @property
    def delayed(self) -> bool:
        """Sent with `later`, snoozed or replayed."""
        return self.envelope.replayed or (self.envelope.due > 0 and self.envelope.attempt == 1)

    def prepare(self) -> None:
        job, envelope = self.job, self.envelope
        if job.lifetime and not (envelope.expires or envelope.replayed):  # an event, or another producer's message
            envelope = self.envelope = replace(envelope, expires=envelope.sent + 1 + job.lifetime)
        if self.ending:
            return
        if envelope.expires and (late := self.now() - envelope.expires) > 0:
            self.known_outcome = Outcome("expired", f"it was not started, since it expired {show(late)} ago")
            return
        if isinstance(job, Task):
            self._arguments = self.run._arguments = job.signature.decode(envelope.body, envelope.types)
            if job.once_per:
                self.run.key = job.key_of(self._arguments)
        else:
            self._letter = DeadLetter.read(self.envelope.letter, self.envelope.body)

    def begin(self) -> Outcome | None:
        if not (self.claims and self.run.key):
            return None
        refusal = self.claims.claim(self.job.name, self.run.key, skip_failed=self.skips_failed_keys)
        self.claimed = refusal is None
        return refusal

    def call(self) -> object:
        return self.job.function(**self._arguments) if isinstance(self.job, Task) else self.job.function(self._letter)

    def note(self, outcome: Outcome, runs: RunTable) -> None:
        if self.claimed and outcome.kind in ("succeeded", "stopped"):
            runs.returned.add(digest(self.job.name, self.run.key))

    def ending_for(self, outcome: Outcome) -> Ending:
        """Returns the same ending each time for one outcome, so that the supervisor's copy matches ours."""
        if not self.ending or self.ending.outcome is not outcome:
            self.ending = Ending(outcome, self.now(), self.run.id, self.run.key, logged=True)
        return self.ending

    def finish(self, outcome: Outcome) -> None:
        run, then, next = self.run, _SUCCESS, None
        if outcome is not SUCCEEDED:
            then, next = follow_up(
                run.name, self.envelope, self.ending_for(outcome), self.retry, self.host, self.draw()
            )
        if self.observation or (outcome is not SUCCEEDED and not self._reported):
            self._tell_telemetry(outcome, then)
        if self.claims and self.claimed and run.key:
            if isinstance(next, DeadLetter):
                self.claims.give_up(run.name, run.key, next, self.failed_since())
                next = None  # the store has it
            self.claims.let_go(run.name, run.key, completed=then.kind in ("succeeded", "stopped"))
        if isinstance(next, DeadLetter) and not isinstance(self.job, Task):
            next = None  # a hook's own failure makes no letter
        self.end(outcome, then, next)

    def _tell_telemetry(self, outcome: Outcome, then: NextStep) -> None:
        observation = self.observation or Observation(self.job, self.run, delayed=self.delayed)
        if self.prepare_error:
            observation.error, self.prepare_error = self.prepare_error, None
        observation.conclude(outcome, then, died_at=self.ending.at if self.ending and self.ending.died else None)

    def failed_since(self) -> float:
        """If its key got a dead letter after this time, that one covers this message too.

        A second is added because `sent` is rounded down to whole seconds.
        """
        return math.inf if self.envelope.replayed else self.envelope.sent + 1

    def now(self) -> float:
        return time.time()

    def draw(self) -> float:
        return draw_for(self.token)

    def end(self, outcome: Outcome, then: NextStep, next: Envelope | DeadLetter | None) -> None:
        raise NotImplementedError
