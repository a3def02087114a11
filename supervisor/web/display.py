"""The templates' filters, which put values into words."""

import contextlib
import re
import time
from datetime import UTC, datetime

import msgspec
from markupsafe import Markup, escape

from actors.durations import show
from actors.protocol.actor_messages import State
from supervisor import text
from supervisor.admin.runs.rows import short_id
from supervisor.admin.runs.steps import describe_awaited

# The colour of a state or an outcome. Any other is shown as a warning.
_TONES = {
    "good": (State.WAITING, State.IDLE, "succeeded", "done"),
    "busy": (State.RUNNING, State.WAKING, "open"),
    "quiet": (
        State.ASLEEP,
        State.STANDBY,
        State.UNKNOWN,
        "duplicate",
        "snoozed",
        "suspended",
        "postponed",
        "cancelled",
    ),
    "bad": (State.CRASHING, State.FAILING, State.NO_ACTOR, "dead", "killed", "died", "error", "critical"),
}
_TONE_OF = {str(word): tone for tone, words in _TONES.items() for word in words}
_IN_UTC = {"minute": "%H:%M", "day": "%b %d, %H:%M", "moment": "%b %d, %H:%M:%S UTC"}
_LONGEST_INDENTED = 100_000


def tone(word: str) -> str:
    return _TONE_OF.get(str(word), "warn")


def when(moment: datetime, format: str = "moment") -> Markup:
    """A time, which the page's script rewrites in the reader's zone. `format` is "ago", or a key of `_IN_UTC`."""
    if format == "ago":
        seconds = round(moment.timestamp() - time.time())
        words = "now" if abs(seconds) < 2 else f"in {show(seconds)}" if seconds > 0 else f"{show(-seconds)} ago"
    else:
        words = moment.astimezone(UTC).strftime(_IN_UTC[format])
    return Markup('<time datetime="{}" data-format="{}">{}</time>').format(moment.isoformat(), format, words)


def duration(seconds: float | None) -> str:
    return "" if seconds is None else "<1ms" if 0 < seconds < 0.001 else show(seconds)


def prose(sentence: str) -> Markup:
    """Escapes one of our messages, and marks what it has in backticks as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


def as_text(value: str | msgspec.Raw) -> str:
    return value if isinstance(value, str) else bytes(value).decode(errors="backslashreplace")


def indented(value: str | msgspec.Raw) -> str:
    """Lays JSON out. Its numbers are not parsed, so they keep every digit. Other text stays as it is."""
    shown = as_text(value)
    if len(shown) <= _LONGEST_INDENTED:
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.format(shown)
    return shown


def breakable(name: str) -> Markup:
    """Lets a long name wrap after its dots."""
    return Markup(".<wbr>").join(name.split("."))


FILTERS = {
    "as_text": as_text,
    "awaited": describe_awaited,
    "breakable": breakable,
    "duration": duration,
    "indented": indented,
    "number": "{:,}".format,
    "plural": text.plural,
    "prose": prose,
    "short": text.count,
    "short_id": short_id,
    "size": text.size,
    "tone": tone,
    "when": when,
}
