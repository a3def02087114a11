"""One attempt at a message: decode it, claim its key, run it, and settle what follows. Both lines use it."""

import random
import time
from typing import Any

from actors.declare.context import Run
from actors.declare.jobs import Queued, Task
from actors.errors import BadArguments
from actors.rules import redelivery
from actors.rules.formats import LONGEST_ERROR, Unreadable, clip
from actors.rules.messages import DeadLetter, Envelope, digest
from actors.rules.retry import Outcome, Sequel, sequel
from actors.runtime.claims import Claims
from actors.runtime.desk import Tray, Work
from actors.runtime.letters import letter_for


class Attempt(Work):
    """Its subclasses say where waits and dead letters go."""

    host: str
    skips_failed_keys = False
    claimed = False

    def __init__(
        self, job: Queued[Any, Any], tray: Tray, claims: Claims | None, envelope: Envelope, outcome: Outcome | None
    ) -> None:
        """`outcome` is given when a verdict or a bad header has settled it already."""
        self.job, self.tray, self.envelope, self.settled = job, tray, envelope, outcome
        self.claims = claims if job.once_per else None
        self.timeout, self.retry, self.alone, self.blocks = job.timeout, job.retry, envelope.alone, bool(self.claims)

    def begin(self) -> Outcome | None:
        job, envelope = self.job, self.envelope
        self.run = run = Run(job.name, envelope.id, envelope.attempt)
        self.token = envelope.token_for(job.name)
        try:
            if isinstance(job, Task):
                self._arguments = job.signature.decode(envelope.body)
                run.key = job.key_of(self._arguments)
            else:
                self._letter = DeadLetter.read(envelope.letter, envelope.body)
        except Exception as error:  # a dataclass's own checks can raise anything
            cause = str(error) if isinstance(error, BadArguments | Unreadable) else f"{type(error).__name__}: {error}"
            return self.settled or Outcome("rejected", clip(cause, LONGEST_ERROR))
        if not (self.claims and run.key):
            self.receipt = self.token if envelope.ours else 0  # a stranger's twin is another message
            return self.settled
        self.receipt = digest(job.name, run.key)
        refusal = self.claims.claim(job.name, run.key, skip_failed=self.skips_failed_keys)
        self.claimed = refusal is None
        return refusal or self.settled

    def call(self) -> object:
        return self.job.function(**self._arguments) if isinstance(self.job, Task) else self.job.function(self._letter)

    def finish(self, outcome: Outcome) -> None:
        envelope, run = self.envelope, self.run
        then = sequel(outcome, envelope.attempt, self.retry, self.draw())
        letter = letter_for(run.name, envelope, outcome, self.host, self.now()) if then.kind == "dead" else None
        if self.claims and self.claimed and run.key:
            if letter:
                self.claims.give_up(run.name, run.key, letter, self.failed_since())
                letter = None  # the store has it
            self.claims.let_go(run.name, run.key, completed=then.kind in ("succeeded", "stopped"))
        self.report(outcome, then)
        if then.wait is not None:
            self.wait(redelivery.next_round(envelope, then, self.now()))
        else:
            self.end(letter if isinstance(self.job, Task) else None)  # a hook's own failure makes no letter

    def failed_since(self) -> float:
        """A dead letter that its key got after this time stands for this message too."""
        return float("inf") if self.envelope.replayed else self.envelope.sent

    def now(self) -> float:
        return time.time()

    def draw(self) -> float:
        return random.random()

    def report(self, outcome: Outcome, then: Sequel) -> None:
        raise NotImplementedError

    def wait(self, envelope: Envelope) -> None:
        raise NotImplementedError

    def end(self, letter: DeadLetter | None) -> None:
        raise NotImplementedError
