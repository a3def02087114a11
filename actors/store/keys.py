"""The rules for keys: what a key is, when a claim may be taken from its holder, and how long keys are kept."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec

LEASE = 60.0  # a run whose claim cannot be renewed for this long is killed
# The lease on a whole spare line. Two holders at once do no harm, since each row's key is claimed too.
LINE_LEASE = 10.0
RENEWAL = 2.5
MARGIN = 0.5
_MOST_WATCHED = 50_000


class Claim(NamedTuple):
    """A key's row in the store."""

    state: Literal["free", "running", "done"]
    owner: str
    stamp: int  # random, and new at each renewal
    failed: float  # when it last became a dead letter, or 0


def text_of(key: object, simplify: Callable[[object], object] | None = None) -> str:
    """Equal keys give equal text, whether they come as 7, 7.0 or "7"; a long one is shortened to its hash."""
    hook = (lambda value: _plain(simplify(value))) if simplify else None  # for the classes that msgspec does not know
    text = msgspec.json.encode(_plain(key), order="sorted", enc_hook=hook)
    return text.decode() if len(text) <= 200 else f"sha256:{hashlib.sha256(text).hexdigest()}"


def _plain(key: object) -> object:
    from datetime import UTC, datetime
    from decimal import Decimal

    if isinstance(key, list | tuple):
        return [_plain(part) for part in key]
    if isinstance(key, datetime) and key.tzinfo:
        return key.astimezone(UTC)
    if isinstance(key, int | float | Decimal) and not isinstance(key, bool):
        text = f"{Decimal(str(+key if isinstance(key, int) else key)):f}"
        return text.rstrip("0").rstrip(".") if "." in text else text
    return key


class Watch:
    """Tells when a claim has gone unrenewed for its lease. It compares no clocks: it only times what it sees."""

    def __init__(self, lease: float) -> None:
        self._lease = lease
        self._seen = OrderedDict[object, tuple[object, float]]()

    def has_lapsed(self, key: object, claim: object, asked: float, answered: float) -> bool:
        """`claim` was read at some uptime between `asked` and `answered`."""
        if key not in self._seen or self._seen[key][0] != claim:
            self._seen[key] = claim, answered
            if len(self._seen) > _MOST_WATCHED:
                self._seen.popitem(last=False)
        return asked > self._seen[key][1] + self._lease + MARGIN


def prune_before(now: float, keep: float, horizons: list[float]) -> float:
    """Keys that ended before this may go: no spare line can still come to their rows."""
    return min([now - keep, *(horizon - 86400 for horizon in horizons)])
