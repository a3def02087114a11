"""The rules of a spare line's two passes over the user's rows.

The first pass reads new rows, after the cursor's `position`. The second reads the rows between `trail` and `position`
again, to find any that were committed late. `trail` moves past a row once that is `window` seconds old.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from msgspec import Struct
from msgspec.structs import replace

from actors.errors import UsageError


@dataclass(frozen=True)
class Row:
    """One row of your table: its place in the order, when it was written, and the handler's arguments."""

    position: Any
    created: datetime
    arguments: Mapping[str, Any]
    scope: str | int | UUID | None = None  # whose row it is, in an app that has a scope


class Cursor(Struct, frozen=True):
    position: Any  # the first pass has added every row that it saw up to here
    trail: Any  # no row can still appear at or before this position
    horizon: float = 0  # rows that were written before this time are at or before `trail`


class Step(Struct, frozen=True):
    """The decision about one batch: add runs for `rows`, then store `cursor`."""

    rows: Sequence[Row]
    cursor: Cursor
    more: bool  # whether to read on at once


def check(rows: object, after: Any, source: str) -> list[Row]:
    """Raises `UsageError` unless the user's function has returned a list of `Row` in rising order, all past `after`."""
    if not isinstance(rows, list):
        raise UsageError(f"{source} returned {type(rows).__name__}. Return a list of Row.")
    for row in rows:
        if not isinstance(row, Row):
            raise UsageError(f"{source} returned a {type(row).__name__} among its rows. Return a list of Row.")
        if not isinstance(row.created, datetime) or row.created.utcoffset() is None:
            raise UsageError(
                f"{source}: row {row.position!r:.60} has created={row.created!r:.80}, which is not an aware datetime."
                " Give it its zone, as in created.replace(tzinfo=UTC)."
            )
        try:
            in_order = row.position > after
        except TypeError:
            raise UsageError(
                f"{source}: the position {row.position!r:.60} is not of the same type as {after!r:.60}."
                " Give start= the type of the positions."
            ) from None
        if not in_order:
            raise UsageError(
                f"{source}: row {row.position!r:.60} follows {after!r:.60}. Return only rows after the given position,"
                " in its order, each with a position of its own."
            )
        after = row.position
    return rows


def first_pass(cursor: Cursor, rows: Sequence[Row], limit: int, now: float, lag: float, window: float) -> Step:
    """Picks the rows that are at least `lag` seconds old, and moves the cursor past them.

    `rows` are those after the cursor's position, as read at the time `now`.
    """
    whole = _without_last(rows, limit)
    taken = whole[: _count_older(whole, now - lag)]
    if cursor.trail == cursor.position:
        cursor = _trail_over(cursor, taken, now - window)
        if not rows and now - window > cursor.horizon + 3600:
            cursor = replace(cursor, horizon=now - window)
    if taken:
        cursor = replace(cursor, position=taken[-1].position)
    return Step(taken, cursor, more=len(rows) >= limit and len(taken) == len(whole))


def second_pass(cursor: Cursor, after: Any, rows: Sequence[Row], limit: int, now: float, window: float) -> Step:
    """Picks the reread rows up to the cursor's position, and moves `trail` past those older than `window`.

    `rows` are those after the position `after`, which lies between the cursor's `trail` and its `position`.
    """
    whole = _without_last(rows, limit)
    taken = [row for row in whole if row.position <= cursor.position]
    if cursor.trail == after:
        cursor = _trail_over(cursor, taken, now - window)
    return Step(taken, cursor, more=len(rows) >= limit and len(taken) == len(whole))


def _without_last(rows: Sequence[Row], limit: int) -> Sequence[Row]:
    """Drops the last row of a full batch, so that the next read returns it again.

    If the row after it has the same position, that read then shows the duplicate. Otherwise it would be skipped.
    """
    return rows[:-1] if len(rows) >= limit and len(rows) > 1 else rows


def _count_older(rows: Sequence[Row], time: float) -> int:
    """How many rows come before the first that was written after `time`."""
    return next((index for index, row in enumerate(rows) if row.created.timestamp() > time), len(rows))


def _trail_over(cursor: Cursor, rows: Sequence[Row], time: float) -> Cursor:
    """Moves the trail past the rows that were written by `time`.

    An earlier row could appear now only if it had stayed uncommitted for the whole window.
    """
    if count := _count_older(rows, time):
        last = rows[count - 1]
        return replace(cursor, trail=last.position, horizon=max(cursor.horizon, last.created.timestamp()))
    return cursor
