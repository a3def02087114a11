"""`Finding`, the result of one of `doctor`'s checks, and helpers that make findings."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from actors.durations import show
from actors.errors import PerennialError

_MOST_NAMED = 4


class Finding(Struct):
    check: str
    result: Literal["ok", "warning", "problem", "unseen"]
    text: str
    command: str = ""  # a shell command that fixes the problem, if there is one


def sentence(error: Exception) -> str:
    text = str(error)
    return f"{text.replace('the ', 'The ', 1) if text.startswith('the ') else text}{'' if text[-1:] in '.?' else '.'}"


def guarded(check: str, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Yields the findings. A `PerennialError` becomes one more finding, so that the other checks still run."""
    try:
        yield from findings
    except PerennialError as error:
        yield Finding(check, "problem", sentence(error))


def some_of(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def compare_clock(whose: str, ahead: float, tolerance: float) -> Finding:
    if abs(ahead) <= tolerance:
        return Finding("clock", "ok", f"This host's is within {show(tolerance)} of {whose}.")
    return Finding(
        "clock",
        "problem",
        f"This host's is {show(round(abs(ahead), 1))} {'behind' if ahead > 0 else 'ahead of'} {whose}. Keep both in"
        " step with NTP: hosts that disagree run work early or late.",
    )
