"""Decides what becomes of a join, which is a run that waits for other runs, when one of those ends or is retried."""

from typing import Literal, NamedTuple

from actors.store.rows import RowState

_WITH_NO_LETTER = ("cancelled", "expired")


class Waiter(NamedTuple):
    """A join, as the store has it."""

    state: RowState
    is_blocked: bool  # it is dead only because a run that it waited for has not succeeded
    is_dropped: bool  # if it is dead: an operator has dropped it
    always: bool  # it starts however the others end
    has_open_waits: bool  # some run that it waits for has not been seen to end
    failed: str | None  # the id of a run that it waited for, and that has not succeeded
    has_letter: bool = False
    error: str | None = None


class Cause(NamedTuple):
    """The awaited run that has not succeeded."""

    job: str
    state: RowState
    is_dropped: bool = False  # if it is dead: its letter has been dropped


class Verdict(NamedTuple):
    """The join's new state, and whether it gets a dead letter of its own."""

    state: Literal["waiting", "parked", "dead"]
    error: str | None = None
    gets_letter: bool = False


def judge(waiter: Waiter, cause: Cause | None) -> Verdict | None:
    """Returns None if nothing changes. `cause` is the run that `waiter.failed` names, or None if that was pruned."""
    must_die = waiter.failed is not None and not waiter.always
    is_blocked = waiter.state == "dead" and waiter.is_blocked and not waiter.is_dropped
    # A dead join can be left with no letter at all: the dead run whose letter covered it has been retried, while a
    # cancelled or expired run still keeps the join dead.
    lacks_letter = is_blocked and not waiter.has_letter and cause is not None and cause.state in _WITH_NO_LETTER
    if (waiter.state == "parked" or is_blocked) and must_die:
        what = f"of {cause.job} is {cause.state}" if cause else "has been pruned"
        # One failure makes one dead letter. A dead cause has a letter already, and replaying that revives the join too.
        is_covered = cause is not None and cause.state == "dead" and not cause.is_dropped
        gets_letter = lacks_letter if is_blocked else not is_covered
        error = f"it was not started, since the run {waiter.failed} {what}"
        # A join that is dead already gets a new error if its cause has changed, as when the first cause was retried.
        is_news = not is_blocked or gets_letter or (is_covered and error != waiter.error)
        return Verdict("dead", error, gets_letter) if is_news else None
    if is_blocked and waiter.has_open_waits:
        return Verdict("parked")
    if (is_blocked or waiter.state == "parked") and not waiter.has_open_waits:
        return Verdict("waiting")
    return None
