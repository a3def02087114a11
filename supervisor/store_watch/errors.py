"""What a supervisor logs and shows of the store's errors."""

from collections import OrderedDict

from actors.protocol.fleet_messages import PastError

SHOWN_FOR = 600.0
MOST_SHOWN = 5
LONGEST_CONFLICT = 10.0


class RecentErrors:
    """The latest errors of a supervisor and its actors, for `status` to show even if they have passed."""

    def __init__(self) -> None:
        self._times = OrderedDict[str, float]()

    def add(self, text: str, now: float) -> None:
        self._times.pop(text, None)
        self._times[text] = now
        if len(self._times) > MOST_SHOWN:
            self._times.popitem(last=False)

    def shown(self, now: float) -> list[PastError]:
        return [PastError(text, round(now - at, 1)) for text, at in self._times.items() if now - at < SHOWN_FOR]


class Failures:
    """Which of the supervisor's duties fail. A conflict with another transaction is a problem only if it lasts."""

    def __init__(self) -> None:
        self.problems: list[str] = []  # replaced and never changed, so that any thread may read it
        self._by_duty: dict[str, str] = {}
        self._failing_since: dict[str, float] = {}
        self._logged: set[tuple[str, bool]] = set()

    def failed(self, duty: str, error: str, now: float, *, is_conflict: bool) -> bool:
        """Says whether it is news, which is to be logged."""
        since = self._failing_since.setdefault(duty, now)
        if is_problem := not is_conflict or now > since + LONGEST_CONFLICT:
            self._by_duty[duty] = error
            self.problems = list(dict.fromkeys(self._by_duty.values()))
        is_news = (error, is_problem) not in self._logged
        self._logged.add((error, is_problem))
        return is_news

    def succeeded(self, duty: str) -> bool:
        """Says whether that has ended the last problem."""
        if self._failing_since.pop(duty, None) is None:
            return False
        if not self._failing_since:
            self._logged.clear()
        was_a_problem = self._by_duty.pop(duty, None) is not None
        self.problems = list(dict.fromkeys(self._by_duty.values()))
        return was_a_problem and not self.problems
