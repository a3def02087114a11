"""What becomes of a run that waits for others, once something has happened to one of those."""

from typing import Literal, NamedTuple

from actors.tracked.rows import RowState


class Waiter(NamedTuple):
    state: RowState
    is_blocked: bool  # it is dead only because a run that it waited for has not succeeded
    is_dropped: bool
    always: bool  # it starts however the others end
    has_open_waits: bool
    failed: str | None  # the id of a run that it waited for, and that has not succeeded


class Cause(NamedTuple):
    job: str
    state: RowState


class Verdict(NamedTuple):
    state: Literal["waiting", "parked", "dead"]
    error: str | None = None
    gets_letter: bool = False


def judge(waiter: Waiter, cause: Cause | None) -> Verdict | None:
    """`cause` is the run that `waiter.failed` names, or None if that has been pruned. None means no change."""
    must_die = waiter.failed is not None and not waiter.always
    if waiter.state == "parked" and must_die:
        what = f"of {cause.job} is {cause.state}" if cause else "has been pruned"
        # One failure makes one letter. A run that is dead has one already, and replaying that revives this run too.
        has_letter = cause is not None and cause.state == "dead"
        return Verdict("dead", f"it was not started, since the run {waiter.failed} {what}", not has_letter)
    is_revived = waiter.state == "dead" and waiter.is_blocked and not waiter.is_dropped and not must_die
    if is_revived and waiter.has_open_waits:
        return Verdict("parked")
    if (is_revived or waiter.state == "parked") and not waiter.has_open_waits:
        return Verdict("waiting")
    return None
