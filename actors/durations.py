"""Parses and formats durations, and defines `Now`, a reading of both the wall clock and the uptime."""

import re
from datetime import timedelta
from typing import NamedTuple

from actors.errors import UsageError

Duration = float | timedelta | str

LONGEST = 10 * 366 * 86400.0
_UNITS = {
    name: size
    for size, names in {
        0.001: "ms msec msecs millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w wk week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"(?:[0-9]++(?:\.[0-9]++)?|\.[0-9]++)"
_PART = re.compile(rf"({_NUMBER})\s*+([a-z]++)(?:\s|,|and)*+")
_AMOUNT = r"[0-9]++(?:[.,][0-9]++)?"
_ISO_8601 = re.compile(rf"p(?:{_AMOUNT}[wd])*+(?:t(?:{_AMOUNT}[hms])++)?")
_CALENDAR_UNIT = re.compile(r"^p[0-9.,wd]*[0-9][my]|[0-9]\s*+(?:mos?|mons?|mths?|months?|y|yrs?|years?)(?![a-z])")


def seconds(value: object, what: str, *, least: float = 0.001) -> float:
    """Converts a duration to seconds, rounded to the millisecond. `what` names the option in errors."""
    if isinstance(value, timedelta):
        found: float | None = value.total_seconds()
    elif isinstance(value, str):
        _refuse_months(value, what)
        found = _parse(_without_iso_marks(value.strip().lower()))
    else:
        found = value if isinstance(value, int | float) and not isinstance(value, bool) else None
    if found is None:
        raise UsageError(
            f"{what}={value!r:.60} is not a duration. Give seconds, a timedelta, or text such as '250ms', '30s',"
            " '1h30m' (units: ms, s, m, h, d, w) or 'PT15M'."
        )
    if not least <= found <= LONGEST:
        raise UsageError(f"{what}={value!r:.60} is out of range. Give a duration from {show(least)} to ten years.")
    return round(float(found), 3)


def _refuse_months(text: str, what: str) -> None:
    """Raises `UsageError` if the text has months or years, or a capital M that could mean months.

    A capital M is accepted as minutes only in ISO 8601 (`PT15M`), or beside hours or seconds (`1H30M`).
    """
    lower = text.strip().lower()
    instead = "give days, such as '30d'"
    if what in ("every", "between"):
        instead += ", or follow the calendar with cron='@monthly' or cron='@yearly'"
    if _CALENDAR_UNIT.search(lower):
        raise UsageError(f"{what}={text!r:.60} has months or years, whose lengths vary. In their place, {instead}.")
    has_time_of_day = lower.startswith("p") or re.search(r"[0-9]\s*+[hs]", lower)
    if re.search(r"[0-9]\s*+M(?![A-Za-z])", text) and not has_time_of_day:
        raise UsageError(
            f"{what}={text!r:.60} is ambiguous: M may mean minutes or months. For minutes, write m or min. For months,"
            f" {instead}."
        )


def _without_iso_marks(text: str) -> str:
    """Turns an ISO 8601 duration such as `p1dt12h` into `1d12h`. Other text is returned as it is."""
    return text[1:].replace("t", "").replace(",", ".") if _ISO_8601.fullmatch(text) else text


def _parse(text: str) -> float | None:
    """The seconds in text such as `90` or `1h30m`, or None if it is not a duration."""
    if re.fullmatch(rf"-?{_NUMBER}", text):
        return float(text)
    total = 0.0
    position = 0
    while (part := _PART.match(text, position)) and part[2] in _UNITS:
        total = total + float(part[1]) * _UNITS[part[2]]
        position = part.end()
    return total if text and position == len(text) else None


def show(duration: float) -> str:
    """Formats seconds as short text such as `250ms`, `1.5s` or `1h30m`, using at most the two largest units."""
    if round(duration, 3) < 1:
        return f"{duration * 1000:.0f}ms" if duration else "0s"
    if round(duration, 1) < 60:
        return f"{round(duration, 1):g}s"
    left = round(duration)
    parts = list[str]()
    for unit in "dhms":
        count, left = divmod(left, int(_UNITS[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])


# A long wait on a handler's thread is split into blocking calls of at most this many seconds, since a timeout can
# interrupt the thread only between two calls.
LONGEST_BLOCK = 0.5


class Now(NamedTuple):
    """One moment on two clocks: the wall clock, which can jump, and the uptime, which cannot."""

    wall: float
    uptime: float
