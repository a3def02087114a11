"""Users' text made safe for a terminal or a log line, and numbers, times and verbs as commands and views word them."""

import re
from datetime import datetime

from actors.durations import show

_CONTROLS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_IRREGULAR = {"cancel": "cancelled", "drop": "dropped", "retry": "retried"}


def safe(text: str) -> str:
    """Escapes control characters, so that the text cannot move the cursor or pass for another log line."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], _COLOURS.sub("", text)).expandtabs(4)


def count(number: float) -> str:
    for limit, size, letter in ((10_000, 1, ""), (999_500, 1e3, "k"), (999_500_000, 1e6, "M")):
        if number < limit:
            return f"{number / size:.0f}{letter}"
    return f"{number / 1e9:.0f}G"


def size(number: int) -> str:
    return f"{number / 2**20:.0f}M" if number < 1000 * 2**20 else f"{number / 2**30:.1f}G"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def past(verb: str) -> str:
    """The past tense of an operator's action, such as "replayed"."""
    return _IRREGULAR.get(verb) or f"{verb.removesuffix('e')}ed"


def took(seconds: float | None) -> str:
    """How long a run took, rounded up to a millisecond. Empty if its handler was not called."""
    return "" if seconds is None else show(max(0.001, seconds))


def timestamp(moment: datetime) -> str:
    """A time that is in UTC, for a column whose title says so."""
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def in_utc(moment: datetime | None) -> str:
    return f"{timestamp(moment)} UTC" if moment else ""


def without_passwords(text: str) -> str:
    return re.sub(r"(://[^/:@\s]*:)\S*@", r"\1***@", text)
