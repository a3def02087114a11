"""What becomes of a run that waits for others, once something has happened to one of those."""

from typing import Literal, NamedTuple

from actors.store.rows import RowState

_WITH_NO_LETTER = ("cancelled", "expired")


class Waiter(NamedTuple):
    state: RowState
    is_blocked: bool  # it is dead only because a run that it waited for has not succeeded
    is_dropped: bool
    always: bool  # it starts however the others end
    has_open_waits: bool
    failed: str | None  # the id of a run that it waited for, and that has not succeeded
    has_letter: bool = False
    error: str | None = None


class Cause(NamedTuple):
    job: str
    state: RowState
    is_dropped: bool = False  # if it is dead: its letter has been dropped


class Verdict(NamedTuple):
    state: Literal["waiting", "parked", "dead"]
    error: str | None = None
    gets_letter: bool = False


def judge(waiter: Waiter, cause: Cause | None) -> Verdict | None:
    """`cause` is the run that `waiter.failed` names, or None if that has been pruned. None means no change."""
    must_die = waiter.failed is not None and not waiter.always
    is_blocked = waiter.state == "dead" and waiter.is_blocked and not waiter.is_dropped
    # The dead run whose letter stood for it may have been retried, while another run keeps it dead.
    lacks_letter = is_blocked and not waiter.has_letter and cause is not None and cause.state in _WITH_NO_LETTER
    if (waiter.state == "parked" or is_blocked) and must_die:
        what = f"of {cause.job} is {cause.state}" if cause else "has been pruned"
        # One failure makes one letter. A run that is dead has one already, and replaying that revives this run too.
        is_covered = cause is not None and cause.state == "dead" and not cause.is_dropped
        gets_letter = lacks_letter if is_blocked else not is_covered
        error = f"it was not started, since the run {waiter.failed} {what}"
        # One that is dead already names the run that keeps it so, since the one that it named may have been retried.
        is_news = not is_blocked or gets_letter or (is_covered and error != waiter.error)
        return Verdict("dead", error, gets_letter) if is_news else None
    if is_blocked and waiter.has_open_waits:
        return Verdict("parked")
    if (is_blocked or waiter.state == "parked") and not waiter.has_open_waits:
        return Verdict("waiting")
    return None
