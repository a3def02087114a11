"""Reads the fields that several pages have."""

import shlex
from datetime import UTC, datetime

from flask import request

from actors.errors import UsageError

PERIODS = {"1h": 60, "24h": 48, "7d": 56, "14d": 56}  # those that charts offer, with their numbers of bars


def field(name: str) -> str | None:
    """A field of the query or the form, or None if it is empty."""
    return request.values.get(name, "").strip() or None


def words(name: str) -> list[str]:
    """A search field's words. Quotes keep a value with spaces together, as in `name="Ada Lovelace"`."""
    lexer = shlex.shlex(field(name) or "", posix=True)
    lexer.whitespace_split = True
    lexer.commenters = lexer.escape = ""
    lexer.quotes = '"'
    try:
        return list(lexer)
    except ValueError:
        raise UsageError('The search has a " that is not closed.') from None


def moment(name: str) -> datetime | None:
    if not (text := field(name)):
        return None
    try:
        found = datetime.fromisoformat(text)
        return found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UsageError(f"{name}={text!r:.60} is not a time such as 2030-01-31T08:00Z.") from None


def period() -> str:
    """The period that a page's charts cover."""
    if (chosen := field("period") or "1h") not in PERIODS:
        raise UsageError(f"A chart's period cannot be {chosen!r:.60}. Choose from: {', '.join(PERIODS)}.")
    return chosen
