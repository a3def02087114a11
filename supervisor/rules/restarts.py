"""How soon a dead actor is replaced."""

from msgspec import Struct

STEADY = 5.0  # an actor that has been ready for this long has started well
LONGEST_WAIT = 30.0
_AFTER_A_BAD_RUN = 0.1


class Backoff(Struct):
    streak: int = 0  # deaths in a row, each soon after the start
    not_before: float = 0
    cause: str = ""

    def died(self, now: float, ready_for: float, cause: str, *, of_a_run: bool) -> float:
        """Gives the wait. A run that kills its actor is paced by its own retries, and must not hold up other work."""
        self.streak = 0 if of_a_run else 1 if ready_for >= STEADY else self.streak + 1
        wait = _AFTER_A_BAD_RUN if of_a_run else 0 if self.streak == 1 else 0.25 * 2.0 ** min(self.streak - 2, 10)
        wait = min(wait, LONGEST_WAIT)
        self.not_before, self.cause = now + wait, cause
        return wait

    def lives(self, ready_for: float) -> None:
        if ready_for >= STEADY:
            self.streak = 0

    @property
    def crash_loop(self) -> bool:
        return self.streak >= 3
