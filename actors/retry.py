"""The retry policy, the outcomes of a run, and the rule for what happens after each outcome."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import msgspec
import tenacity

from actors.durations import LONGEST, Duration, seconds, show
from actors.errors import UsageError, did_you_mean
from actors.formats import Time

MOST_ATTEMPTS = 1_000_000
_ROUNDING = 0.001  # messages carry times rounded to the millisecond


class RetryPolicy:
    """How often a job is tried, and how long it waits in between. Random jitter adds up to a tenth to each wait.

    The default is five attempts, or as many as fit in `give_up_after` if that is given. If both `attempts` and
    `give_up_after` are given, the retries stop at whichever comes first.
    """

    def __init__(
        self,
        attempts: int | None = None,
        first: Duration = "1s",
        factor: float = 2,
        longest: Duration | None = None,
        on: type[BaseException] | Iterable[type[BaseException]] = BaseException,
        give_up_after: Duration | None = None,
        **unknown: None,
    ) -> None:
        for option in unknown:
            known = ("attempts", "first", "factor", "longest", "on", "give_up_after")
            raise UsageError(f"RetryPolicy has no option {option!r}. {did_you_mean(option, known)}")
        self.give_up_after = None if give_up_after is None else seconds(give_up_after, "give_up_after")
        if attempts is None:
            attempts = 5 if give_up_after is None else MOST_ATTEMPTS
        if type(attempts) is not int or not 1 <= attempts <= MOST_ATTEMPTS:
            raise UsageError(f"attempts={attempts!r} must be a whole number from 1 (no retry) to {MOST_ATTEMPTS:,}.")
        if not isinstance(factor, int | float) or not 1 <= factor <= 1000:
            raise UsageError(f"factor={factor!r} must be a number from 1 (equal waits) to 1,000.")
        self.attempts = attempts
        self.factor = float(factor)
        self.first = seconds(first, "first", least=0)
        if self.give_up_after and not self.first and attempts == MOST_ATTEMPTS:
            raise UsageError(
                "first=0 with give_up_after= would retry without a pause. Raise first=, or give attempts=."
            )
        usual = min(max(10 * self.first, (self.give_up_after or 0) / 100), LONGEST)
        self.longest = usual if longest is None else seconds(longest, "longest", least=0)
        if self.longest < self.first:
            raise UsageError(f"longest={longest!r} is shorter than first={first!r}. Raise it, or lower first=.")
        self.on = tuple(on) if isinstance(on, Iterable) else (on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in self.on):
            raise UsageError(f"on={on!r} must be an exception class, or several.")
        self._stop = tenacity.stop_after_attempt(attempts)
        self._wait = tenacity.wait_exponential(
            multiplier=self.first, exp_base=self.factor, max=self.first and self.longest
        )

    def wait_after(self, attempt: int, draw: float = 0, failing_for: float = 0) -> float | None:
        """Seconds until the next attempt, or None after the last. `draw` is a random number from 0 to 1.

        `failing_for` is the time since the first attempt failed. The last wait is cut short to end at `give_up_after`.
        """
        # The attempts may run in different processes, so tenacity only computes each wait and never calls the handler.
        state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
        state.attempt_number = attempt
        left = math.inf if self.give_up_after is None else self.give_up_after - max(0, failing_for)
        if self._stop(state) or left < _ROUNDING:
            return None
        return min(self._wait(state) * (1 + draw / 10), left)

    def first_failure(self, noted: float, attempt: int, now: float) -> float:
        """Returns the time of the first failure, from which `give_up_after` counts, or 0 if that option is not set.

        `attempt` has just failed, and `noted` is the time of the first failure that was stored with it. `noted` is
        ignored for attempt 1, since a snooze, a replay and a schedule's next run each start the count again.
        """
        if self.give_up_after is None:
            return 0
        return noted if noted and attempt > 1 else round(now, 3)

    def __repr__(self) -> str:
        limit = f", give_up_after={show(self.give_up_after)!r}" if self.give_up_after else ""
        return (
            f"RetryPolicy(attempts={self.attempts}, first={show(self.first)!r}, factor={self.factor:g},"
            f" longest={show(self.longest)!r}{limit})"
        )


if TYPE_CHECKING:
    OutcomeKind = Literal[
        "succeeded",
        "failed",
        "rejected",
        "snoozed",
        "suspended",
        "interrupted",
        "stopped",
        "duplicate",
        "postponed",
        "expired",
        "cancelled",
    ]
else:
    OutcomeKind = str  # any text at run time, so that msgspec accepts a message with a kind that a later release adds


class Outcome(msgspec.Struct, frozen=True):
    """How a run ended.

    With `duplicate` and `postponed`, the handler was not called. `duplicate` means that a run with the same `once_per=`
    key has already been done. `postponed` means that the run has to wait, for example because another run holds its
    key.
    """

    kind: OutcomeKind
    text: str = ""
    traceback: str = ""
    wait: Time = 0


SUCCEEDED = Outcome("succeeded")
INTERRUPTED = Outcome("interrupted", "it gave way to a stop or a reload")


StepKind = Literal[
    "succeeded",
    "retried",
    "dead",
    "snoozed",
    "suspended",
    "interrupted",
    "stopped",
    "duplicate",
    "postponed",
    "expired",
    "cancelled",
]
STEP_KINDS: tuple[StepKind, ...] = get_args(StepKind)  # the log, the feed and the metrics use these names too


class NextStep(NamedTuple):
    """What happens to the work after a run: it ends, or it runs again as `attempt` after `wait` seconds."""

    kind: StepKind
    wait: float | None = None
    attempt: int = 0


def next_step(outcome: Outcome, attempt: int, policy: RetryPolicy, draw: float, failing_for: float = 0) -> NextStep:
    """Decides what follows an outcome. `draw` and `failing_for` are as in `RetryPolicy.wait_after`."""
    match outcome.kind:
        case "failed" if outcome.wait:  # an adopted Celery task has asked for this retry, and counts its own attempts
            return NextStep("retried", outcome.wait, attempt + 1)
        case "failed":
            wait = policy.wait_after(attempt, draw, failing_for)
            return NextStep("dead") if wait is None else NextStep("retried", wait, attempt + 1)
        case "rejected":
            return NextStep("dead")
        case "snoozed":  # a snooze is no failure, so the count of attempts starts again
            return NextStep("snoozed", outcome.wait, 1)
        case "postponed" | "interrupted" | "suspended":
            return NextStep(outcome.kind, outcome.wait, attempt)
        case _:
            return NextStep(outcome.kind)
