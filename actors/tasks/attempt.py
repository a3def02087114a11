"""One attempt at a message or at a row: decode it, claim its key, run it, and decide what follows."""

import time
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from actors.definitions import Queued
from actors.durations import LONGEST, show
from actors.jobs import Task
from actors.masking import with_names
from actors.messages.envelope import DeadLetter, Envelope, digest
from actors.process.work_queue import JobQueue, Work
from actors.protocol.queries import Ending
from actors.protocol.run_table import RunTable, Stage
from actors.retry import SUCCEEDED, NextStep, Outcome
from actors.run import ManagedRun
from actors.tasks.next_step import draw_for, follow_up
from actors.telemetry.runs import Observation

if TYPE_CHECKING:
    from actors.store.key_claims import Asked, KeyClaims

_SUCCESS = NextStep("succeeded")


class TaskAttempt(Work):
    """One run of a task or of an `on_dead` hook. Its subclasses say where retries and dead letters go."""

    host: str
    keys: "KeyClaims | None" = None  # only for a message with a key. A row's key is claimed with the row
    _asked: "Asked | None" = None  # the store's future answer to our claim of the key
    _reported = False  # an actor that had the message before us has already reported how its run ended

    def __init__(
        self,
        job: Queued[Any, Any],
        job_queue: JobQueue,
        keys: "KeyClaims | None",
        envelope: Envelope,
        token: int,
        ending: Ending | None = None,
    ) -> None:
        """With an `ending`, the outcome is known already, and none of the user's code is called."""
        self.job = job
        self.job_queue = job_queue
        self.envelope = envelope
        self.token = token
        self.ending = ending
        self.timeout = job.timeout_for(envelope.headers) if envelope.headers else job.timeout
        self.retry = job.retry
        if job.once_per:
            self.keys = keys
        if ending:
            self.run = ManagedRun(
                job.name, ending.id, envelope.attempt, None, ending.key, envelope.sent, envelope.headers
            )
            self.known_outcome = ending.outcome
            self.stage = Stage.OURS
            self._reported = ending.logged
        else:
            self.run = ManagedRun(job.name, envelope.id, envelope.attempt, None, None, envelope.sent, envelope.headers)
            self.alone = envelope.alone
            self.stage = Stage.ASYNC if job.is_async else Stage.PLAIN
        self.run.body = envelope.body
        if job.secret:
            self.run.secret = job.secret
        if envelope.replayed:
            self.run.is_replayed = True
        if envelope.round:
            self.run.note_earlier_attempt()

    def note_redelivery(self) -> None:
        """Tells the run that it may be a repeat: another actor may have had the message, and called `once`."""
        self.run.note_earlier_attempt()

    @property
    def delayed(self) -> bool:
        """Whether the message was sent with `later`, snoozed or replayed."""
        return self.envelope.replayed or (self.envelope.due > 0 and self.envelope.attempt == 1)

    def prepare(self) -> None:
        job = self.job
        envelope = self.envelope
        if job.lifetime and not (envelope.expires or envelope.replayed):  # an event, or another producer's message
            envelope = self.envelope = replace(envelope, expires=envelope.due_by + job.lifetime)
        if self.ending:
            return
        if envelope.first_failure and envelope.attempt > 1:
            self.run.note_failing_for(self.now() - envelope.first_failure)
        if envelope.expires and (late := self.now() - envelope.expires) > 0:
            self.known_outcome = Outcome("expired", f"it was not started, since it expired {show(late)} ago")
            return
        if isinstance(job, Task):
            self._arguments = self._decoded()
            self.run.set_arguments(self._arguments)
            if self.keys:
                self.run.key = job.key_of(self._arguments, envelope.headers)
        else:
            self._letter = DeadLetter.read(self.envelope.letter, self.envelope.body)

    def _decoded(self) -> dict[str, Any]:
        assert isinstance(self.job, Task)
        return self.job.signature.decode(self.envelope.body, self.envelope.types)

    def claim_key(self) -> "Asked | None":
        if self.keys and self.run.key:
            self._asked = self.keys.claim(self.job.name, self.run.key)
        return self._asked

    @property
    def claimed(self) -> bool:
        """Whether the store has granted this run its key."""
        return self._asked is not None and self._asked.result() is None

    def call(self) -> object:
        return self.job.function(**self._arguments) if isinstance(self.job, Task) else self.job.function(self._letter)

    def note(self, outcome: Outcome, runs: RunTable) -> None:
        if self.claimed and outcome.kind in ("succeeded", "stopped"):
            runs.returned.add(digest(self.job.name, self.run.key))

    def ending_for(self, outcome: Outcome) -> Ending:
        """Returns the `Ending` for an outcome. It is cached, so that we and the supervisor use the same time."""
        if not self.ending or self.ending.outcome is not outcome:
            self.ending = Ending(outcome, self.now(), self.run.id, self.run.key, logged=True)
        return self.ending

    def finish(self, outcome: Outcome) -> None:
        run = self.run
        then = _SUCCESS
        next = None
        if outcome is not SUCCEEDED:
            if run.secret:  # another service or an earlier release may have sent the message
                self.envelope = replace(self.envelope, headers=with_names(self.envelope.headers, run.secret))
            then, next = follow_up(
                run.name, self.envelope, self.ending_for(outcome), self.retry, self.host, self.draw()
            )
        if self.observation or (outcome is not SUCCEEDED and not self._reported):
            self._tell_telemetry(outcome, then)
        if isinstance(next, DeadLetter) and not isinstance(self.job, Task):
            next = None  # a hook's own failure makes no letter
        if not (self.keys and run.key and self.claimed):
            self.end(outcome, then, next)
            return
        letter = next if isinstance(next, DeadLetter) else None  # the store writes the letter as it frees the key
        self.keys.let_go(
            run.name,
            run.key,
            is_complete=then.kind in ("succeeded", "stopped"),
            then=partial(self.end, outcome, then, None if letter else next),
            letter=letter,
            letter_since=self.failed_since(),
        )

    def _tell_telemetry(self, outcome: Outcome, then: NextStep) -> None:
        observation = self.observation or Observation(self.job, self.run, delayed=self.delayed)
        if self.prepare_error:
            observation.error = self.prepare_error
            self.prepare_error = None
        observation.conclude(outcome, then, died_at=self.ending.at if self.ending and self.ending.died else None)

    def failed_since(self) -> float:
        """The time after which an existing dead letter for the same key makes one for this message needless.

        A replayed message always gets its own letter. A second is added because `sent` is rounded down to whole
        seconds.
        """
        return self.now() + LONGEST if self.envelope.replayed else self.envelope.sent + 1

    def now(self) -> float:
        return time.time()

    def draw(self) -> float:
        return draw_for(self.token)

    def end(self, outcome: Outcome, then: NextStep, next: Envelope | DeadLetter | None) -> None:
        """Reports how the attempt ended. `next` is the retry or dead letter that must still be stored, if any."""
        raise NotImplementedError
