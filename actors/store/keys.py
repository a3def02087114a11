"""The rules for keys: what a key is, and how long keys are kept."""

import hashlib
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal

import msgspec

KEEP_KEYS = 30 * 86400.0


def text_of(key: object, simplify: Callable[[object], object] | None = None) -> str:
    """The stored form of a key. 7, 7.0 and "7" give the same text, and a long key is replaced by its hash."""
    hook = (lambda value: _plain(simplify(value))) if simplify else None  # converts types unknown to msgspec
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
    """The cutoff for pruning keys: they must be older than `keep` seconds, and out of reach of every spare line.

    `horizons` has, for each spare line, the time before which it will not read the user's rows again.
    """
    return min([now - keep, *map(behind_line, horizons)])


def behind_line(horizon: float) -> float:
    """A time such that a spare line will never again find work that ended before it.

    The line has finished with the user's rows that were written before `horizon`. A day is subtracted, because the
    user's table has its own clock.
    """
    return horizon - 86400
