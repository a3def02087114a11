"""The rules for keys: what a key is, and how long keys are kept."""

import hashlib
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal

import msgspec

KEEP_KEYS = 30 * 86400.0


def text_of(key: object, simplify: Callable[[object], object] | None = None) -> str:
    """The stored form of a key. 7, 7.0 and "7" give the same text, and a long key is replaced by its hash."""
    hook = (lambda value: _plain(simplify(value))) if simplify else None  # for the classes that msgspec does not know
    text = msgspec.json.encode(_plain(key), order="sorted", enc_hook=hook)
    return _shortened(text)


def in_scope(key: str, scope: str) -> str:
    """Prefixes a key with its scope, as in `"acme"/"7"`. That is not valid JSON, so no unscoped key can equal it."""
    return _shortened(msgspec.json.encode(scope) + b"/" + key.encode()) if scope else key


def _shortened(text: bytes) -> str:
    return text.decode() if len(text) <= 200 else f"sha256:{hashlib.sha256(text).hexdigest()}"


def _plain(key: object) -> object:
    """Gives equal values one form: numbers become strings, and aware times move to UTC."""
    if isinstance(key, list | tuple):
        return [_plain(part) for part in key]
    if isinstance(key, datetime) and key.tzinfo:
        return key.astimezone(UTC)
    if isinstance(key, int | float | Decimal) and not isinstance(key, bool):
        text = f"{Decimal(str(+key if isinstance(key, int) else key)):f}"
        return text.rstrip("0").rstrip(".") if "." in text else text
    return key


def prune_before(now: float, keep: float, horizons: list[float]) -> float:
    """Keys that last changed before this time may go: they are old, and no spare line can read their rows again."""
    return min([now - keep, *map(behind_line, horizons)])


def behind_line(horizon: float) -> float:
    """Work that ended before this time is surely behind a spare line's horizon.

    The margin of a day is there because the user's table has its own clock.
    """
    return horizon - 86400
