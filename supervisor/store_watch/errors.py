"""Decides which of the store watch's errors are logged, and which make `status` unhealthy."""

LONGEST_CONFLICT = 10.0


class Failures:
    """Tracks which of the store watch's duties (its periodic steps) are failing.

    A conflict with another transaction counts as a problem only once it has lasted for `LONGEST_CONFLICT`.
    """

    def __init__(self) -> None:
        self.problems: list[str] = []  # this list is replaced, never mutated, so any thread may read it
        self._by_duty: dict[str, str] = {}
        self._failing_since: dict[str, float] = {}
        self._logged: set[tuple[str, bool]] = set()

    def failed(self, duty: str, error: str, now: float, *, is_conflict: bool) -> bool:
        """Records a duty's error, and returns whether to log it. An error is not logged again until all duties work."""
        since = self._failing_since.setdefault(duty, now)
        is_problem = not is_conflict or now > since + LONGEST_CONFLICT
        if is_problem:
            self._by_duty[duty] = error
            self.problems = list(dict.fromkeys(self._by_duty.values()))
        is_news = (error, is_problem) not in self._logged
        self._logged.add((error, is_problem))
        return is_news

    def succeeded(self, duty: str) -> bool:
        """Records a duty's success. Returns True if that has cleared the last problem."""
        if self._failing_since.pop(duty, None) is None:
            return False
        if not self._failing_since:
            self._logged.clear()
        was_a_problem = self._by_duty.pop(duty, None) is not None
        self.problems = list(dict.fromkeys(self._by_duty.values()))
        return was_a_problem and not self.problems
