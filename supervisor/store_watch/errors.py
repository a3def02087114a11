"""Decides which of the store watch's errors are logged, and which make `status` unhealthy."""

LONGEST_CONFLICT = 10.0


class Failures:
    """The duties that are failing. A conflict with another transaction counts as a problem only if it lasts."""

    def __init__(self) -> None:
        self.problems: list[str] = []  # replaced and never changed, so that any thread may read it
        self._by_duty: dict[str, str] = {}
        self._failing_since: dict[str, float] = {}
        self._logged: set[tuple[str, bool]] = set()

    def failed(self, duty: str, error: str, now: float, *, is_conflict: bool) -> bool:
        """Returns whether to log it. Each error is logged once, until all duties work again."""
        since = self._failing_since.setdefault(duty, now)
        is_problem = not is_conflict or now > since + LONGEST_CONFLICT
        if is_problem:
            self._by_duty[duty] = error
            self.problems = list(dict.fromkeys(self._by_duty.values()))
        is_news = (error, is_problem) not in self._logged
        self._logged.add((error, is_problem))
        return is_news

    def succeeded(self, duty: str) -> bool:
        """Returns True if this duty was the last that had a problem."""
        if self._failing_since.pop(duty, None) is None:
            return False
        if not self._failing_since:
            self._logged.clear()
        was_a_problem = self._by_duty.pop(duty, None) is not None
        self.problems = list(dict.fromkeys(self._by_duty.values()))
        return was_a_problem and not self.problems
