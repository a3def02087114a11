"""Limits and debouncing: what users declare. `admission.py` has the rules that follow from it."""

import math
import re
from collections.abc import Callable, Sequence

from actors import options as check
from actors.durations import Duration, seconds, show
from actors.errors import UsageError, did_you_mean

Per = str | Sequence[str] | Callable[..., object] | None
_MOST = 1_000_000
_UNITS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hr": "h", "hour": "h", "day": "d"}


class Limit:
    """How many runs there may be at once, how fast they start and in what order, over all hosts.

    Jobs that name one limit share it. With `per=` it holds for each key, and otherwise for all runs together.
    """

    def __init__(
        self,
        name: str,
        *,
        running: int | None = None,
        rate: str | None = None,
        burst: int | None = None,
        per: Per = None,
        ordered: bool = False,
        **unknown: None,
    ) -> None:
        for option in unknown:
            known = ("running", "rate", "burst", "per", "ordered")
            raise UsageError(f"Limit has no option {option!r}. {did_you_mean(option, known)}")
        self.name, self.per, self.ordered = check.name(name, "name"), per, check.flag(ordered, "ordered")
        running = 1 if running is None and ordered else running
        self.running = None if running is None else check.whole(running, "running", _MOST)
        self.interval = 0.0 if rate is None else _interval(rate)  # between two starts
        self.burst = 1 if burst is None else check.whole(burst, "burst", _MOST)
        if running is None and rate is None:
            raise UsageError(f"The limit {self.name} limits nothing. Give it running=, rate= or ordered=True.")
        if burst is not None and rate is None:
            raise UsageError("burst= goes with rate=. Add that, or remove this.")
        if ordered and running != 1:
            raise UsageError("Runs that overlap have no order, so ordered=True needs running=1.")

    @property
    def terms(self) -> str:
        """In words. Two limits of one name must agree on these."""
        per = self.per.replace(",", " ").split() if isinstance(self.per, str) else self.per
        parts = {
            f"{self.running} at once": self.running,
            f"one every {self.interval:.6g}s": self.interval,
            f"bursts of {self.burst}": self.burst > 1,
            "in order": self.ordered,
            f"per {'a function' if callable(per) else ' and '.join(sorted(map(str, per or ())))}": per,
        }
        return ", ".join(text for text, applies in parts.items() if applies)

    @staticmethod
    def example(given: object) -> str:
        """The code that someone probably meant who gave this in place of a limit."""
        if type(given) is int:
            return f'Limit("NAME", running={given})'
        rate = given if isinstance(given, str) and "/" in given else "100/m"
        return f'Limit("NAME", rate="{rate:.60}")'

    def __repr__(self) -> str:
        return f"<limit {self.name}: {self.terms}>"


def _interval(rate: object) -> float:
    check.refuse_grouped_digits(rate, "rate")
    if re.search(r"(?:[/0-9]|per\s)\s*M\s*$", str(rate)):
        raise UsageError(f"rate={rate!r:.60} is ambiguous: M may mean a minute or a month. Write m, or 30d.")
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)\s*(?:/|per\s)\s*([0-9.]*)\s*([a-z]+)", str(rate).strip().lower())
    if found and float(found[1]):
        unit = _UNITS.get(found[3].removesuffix("s"), _UNITS.get(found[3], found[3]))
        try:
            return seconds(f"{found[2] or 1}{unit}", "rate") / float(found[1])
        except UsageError:
            pass
    raise UsageError(f"rate={rate!r:.60} is not a rate. Give starts in a time, such as '100/m', '5/s' or '30/15m'.")


class Debounce:
    """Runs a key's work with its last arguments, once its sends have paused for `wait`, or at `longest`."""

    def __init__(self, wait: Duration, *, per: Per = None, longest: Duration | None = None, **unknown: None) -> None:
        for option in unknown:
            raise UsageError(f"Debounce has no option {option!r}. {did_you_mean(option, ('per', 'longest'))}")
        self.wait, self.per = seconds(wait, "Debounce's wait"), per
        self.longest = math.inf if longest is None else seconds(longest, "longest")
        if self.longest < self.wait:
            raise UsageError(
                f"longest={longest!r} is shorter than the wait of {wait!r}. Raise it, or shorten the wait."
            )

    @property
    def terms(self) -> str:
        return f"after a pause of {show(self.wait)}" + (
            "" if self.longest == math.inf else f", or {show(self.longest)}"
        )

    def start(self, first: float, last: float) -> float:
        """When to run, given when a key's first and last waiting sends fell due."""
        return max(last, min(last + self.wait, first + self.longest))

    @staticmethod
    def example(given: object) -> str:
        """The code that someone probably meant who gave this in place of a debounce."""
        wait = given if isinstance(given, str) else "30s"
        return f'Debounce("{wait:.60}")'

    def __repr__(self) -> str:
        return f"<debounce: {self.terms}>"
