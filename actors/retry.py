"""The retry policy, and what follows from the way a run ended."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec
import tenacity

from actors.durations import LONGEST, Duration, seconds, show
from actors.errors import UsageError, did_you_mean
from actors.formats import Time

MOST_ATTEMPTS = 1_000_000


class RetryPolicy:
    """How often a job is tried, and how long it waits in between. Each wait is lengthened by up to a tenth."""

    def __init__(
        self,
        attempts: int = 5,
        first: Duration = "1s",
        factor: float = 2,
        longest: Duration | None = None,
        on: type[BaseException] | Iterable[type[BaseException]] = BaseException,
        **unknown: None,
    ) -> None:
        for option in unknown:
            known = ("attempts", "first", "factor", "longest", "on")
            raise UsageError(f"RetryPolicy has no option {option!r}. {did_you_mean(option, known)}")
        if type(attempts) is not int or not 1 <= attempts <= MOST_ATTEMPTS:
            raise UsageError(f"attempts={attempts!r} must be a whole number from 1 (no retry) to {MOST_ATTEMPTS:,}.")
        if not isinstance(factor, int | float) or not 1 <= factor <= 1000:
            raise UsageError(f"factor={factor!r} must be a number from 1 (equal waits) to 1,000.")
        self.attempts, self.factor = attempts, float(factor)
        self.first = seconds(first, "first", least=0)
        self.longest = min(10 * self.first, LONGEST) if longest is None else seconds(longest, "longest", least=0)
        if self.longest < self.first:
            raise UsageError(f"longest={longest!r} is shorter than first={first!r}. Raise it, or lower first=.")
        self.on = tuple(on) if isinstance(on, Iterable) else (on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in self.on):
            raise UsageError(f"on={on!r} must be an exception class, or several.")
        self._stop = tenacity.stop_after_attempt(attempts)
        self._wait = tenacity.wait_exponential(
            multiplier=self.first, exp_base=self.factor, max=self.first and self.longest
        )

    def wait_after(self, attempt: int, draw: float = 0) -> float | None:
        """Seconds until the next attempt, or None after the last. `draw` is a random number from 0 to 1."""
        # Different processes make the attempts, so tenacity only computes each wait and does not run the handler.
        state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
        state.attempt_number = attempt
        return None if self._stop(state) else self._wait(state) * (1 + draw / 10)

    def __repr__(self) -> str:
        return (
            f"RetryPolicy(attempts={self.attempts}, first={show(self.first)!r}, factor={self.factor:g},"
            f" longest={show(self.longest)!r})"
        )


if TYPE_CHECKING:
    OutcomeKind = Literal[
        "succeeded",
        "failed",
        "rejected",
        "snoozed",
        "interrupted",
        "stopped",
        "duplicate",
        "postponed",
        "expired",
        "cancelled",
        "keyed",
    ]
else:
    OutcomeKind = str  # so that a later release's new kind does not make its whole message unreadable


class Outcome(msgspec.Struct, frozen=True):
    """How a run ended. `duplicate` and `postponed` mean that the handler was not called, because of its key."""

    kind: OutcomeKind
    text: str = ""
    traceback: str = ""
    wait: Time = 0


SUCCEEDED = Outcome("succeeded")
INTERRUPTED = Outcome("interrupted", "it gave way to a stop or a reload")


class NextStep(NamedTuple):
    """What becomes of the work: it ends, or runs again as `attempt` after `wait`."""

    kind: Literal[
        "succeeded",
        "retried",
        "dead",
        "snoozed",
        "interrupted",
        "stopped",
        "duplicate",
        "postponed",
        "expired",
        "cancelled",
    ]
    wait: float | None = None
    attempt: int = 0


def next_step(outcome: Outcome, attempt: int, policy: RetryPolicy, draw: float) -> NextStep:
    match outcome.kind:
        case "failed":
            wait = policy.wait_after(attempt, draw)
            return NextStep("dead") if wait is None else NextStep("retried", wait, attempt + 1)
        case "rejected":
            return NextStep("dead")
        case "snoozed":  # the handler has worked, so only failures from here on count
            return NextStep("snoozed", outcome.wait, 1)
        case "postponed" | "interrupted":
            return NextStep(outcome.kind, outcome.wait, attempt)
        case "keyed":
            return NextStep("postponed", 0, attempt)
        case _:
            return NextStep(outcome.kind)
