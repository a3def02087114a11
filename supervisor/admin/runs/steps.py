"""What a long run has recorded, as operators see it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

import msgspec

from actors.masking import MASKED, Mask
from actors.store.entries import EntryKind
from actors.store.rows import NEVER
from actors.store.sql import Rows, as_datetime, from_json

LONGEST_VALUE = 2000  # a longer one is shown by its size


class Step(msgspec.Struct, frozen=True, kw_only=True):
    """A step, a cursor, a sleep, a wait (a call of `receive`) or a signal."""

    kind: EntryKind
    name: str
    state: Literal["done", "open", "timed out"]  # only a sleep or a wait can be open
    value: str  # as JSON, or its size if it is long. Empty if there is none
    until: datetime | None  # when a sleep ends, or a wait times out
    at: datetime  # when it was last written


def read(found: Rows, mask: Mask) -> list[Step]:
    """Makes a step of each row of `tables.steps.LIST`. The mask learns the secrets in their values."""
    for _, name, *_, value, _ in found:
        if value:
            mask.learn(name, value)
    return [
        Step(
            kind=kind,
            name=mask.text(name),
            state="done" if state == "new" else state,
            value=_shown(name, value, size, mask),
            until=as_datetime(until) if until and until < NEVER else None,
            at=as_datetime(at),
        )
        for kind, name, state, until, at, value, size in found
    ]


def _shown(name: str, value: str | None, size: int | None, mask: Mask) -> str:
    if value is None or len(value) > LONGEST_VALUE:
        return f"({size:,} characters)" if size else ""
    if mask.is_secret(name):
        return MASKED
    return as_json(value, mask)


def as_json(stored: str, mask: Mask) -> str:
    """The masked JSON of a stored result, or of a step's value."""
    fields = from_json(stored.partition("\n")[0], dict[str, msgspec.Raw]) or {}
    return mask.json(bytes(fields.get("result", b"null")))


def describe_signal(name: str, *, is_new: bool) -> str:
    """Puts the outcome of `Runs.signal` into words."""
    if is_new:
        return f"Sent the signal {name!r}."
    return f"Nothing was sent, since the run has the signal {name!r} already, or its wait has timed out."


def describe_awaited(names: Sequence[str]) -> str:
    """Puts a run's `signals` into words."""
    return f"waits for the signal {' and '.join(map(repr, names))}"
