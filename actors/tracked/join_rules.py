"""Decides what becomes of a join, which is a run that waits for other runs, when one of those ends or is retried."""

from typing import Literal, NamedTuple

from actors.store.rows import RowState

_WITH_NO_LETTER = ("cancelled", "expired")


class Waiter(NamedTuple):
    """A join, as the store has it."""

    state: RowState
    is_blocked: bool  # the join is dead only because a run that it waited for did not succeed
    is_dropped: bool  # the join is dead, and an operator has dropped it
    always: bool  # the join starts even if the runs that it waits for fail
    has_open_waits: bool  # some run that it waits for has not been seen to end
    failed: str | None  # the id of a run that it waited for, and that has not succeeded
    has_letter: bool = False
    error: str | None = None


class Cause(NamedTuple):
    """The awaited run that has not succeeded."""

    job: str
    state: RowState
    is_dropped: bool = False  # the run is dead, and an operator has dropped its dead letter


class Verdict(NamedTuple):
    """The join's new state, and whether it gets a dead letter of its own."""

    state: Literal["waiting", "parked", "dead"]
    error: str | None = None
    gets_letter: bool = False


def judge(waiter: Waiter, cause: Cause | None) -> Verdict | None:
    """Decides the join's new state, or returns None if nothing changes.

    `cause` is the run that `waiter.failed` names. It is None if there is no such run, as after pruning.
    """
    must_die = waiter.failed is not None and not waiter.always
    is_blocked = waiter.state == "dead" and waiter.is_blocked and not waiter.is_dropped
    # Suppose that a join waits for two runs, of which one dies and the other is cancelled. The dead run's letter stands
    # for the join too. If that run is retried, its letter is deleted but the join stays dead, so the join now needs a
    # dead letter of its own.
    lacks_letter = is_blocked and not waiter.has_letter and cause is not None and cause.state in _WITH_NO_LETTER
    if (waiter.state == "parked" or is_blocked) and must_die:
        what = f"of {cause.job} is {cause.state}" if cause else "has been pruned"
        # If the awaited run is dead, the join needs no dead letter of its own. That run has one, and replaying it
        # revives the join too.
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
