"""Random cases for `actors/tracked/join_rules.py`, for the rules that no history shows. See `admission_cases.py`."""

import random
from types import SimpleNamespace

from actors.tracked.join_rules import Cause, Waiter, judge
from tests.proof.history import Violation

_STATES = "parked", "waiting", "running", "succeeded", "dead", "cancelled", "expired"


def tell(seed):
    return []


def live(seed, story):
    choice = random.Random(seed).choice
    flags = ("is_blocked", "is_dropped", "always", "has_open_waits", "has_letter")
    waiter = Waiter(choice(_STATES), failed=choice((None, "part")), **{flag: choice((False, True)) for flag in flags})
    cause = (
        choice((None, Cause("job", "dead"), Cause("job", "dead", is_dropped=True), Cause("job", "expired")))
        if waiter.failed
        else None
    )
    verdict = judge(waiter, cause)
    kinds = _violations(waiter, cause, verdict)
    return [Violation(kind, f"{waiter} and {cause} give {verdict}") for kind in kinds], SimpleNamespace(steps=1)


def _violations(waiter, cause, verdict):
    is_blocked = waiter.state == "dead" and waiter.is_blocked and not (waiter.is_dropped or waiter.always)
    if not verdict:
        if is_blocked and cause and cause.state != "dead" and not waiter.has_letter:
            yield "dead join with no letter"
        if is_blocked and cause == Cause("job", "dead"):  # its error is not about that part yet
            yield "cause not named"
        return
    if waiter.state == "parked" and verdict.state == "dead" and cause and cause.is_dropped and not verdict.gets_letter:
        yield "dead join with no letter"
    if waiter.state == "dead" and waiter.has_letter and verdict.gets_letter:
        yield "two letters"
    if waiter.state not in ("parked", "dead"):
        yield "join changed after its start or its end"
    if waiter.state == "dead" and waiter.is_dropped:
        yield "dropped join goes on"
    if waiter.state == "dead" and not waiter.is_blocked:
        yield "dead letter goes on by itself"
    if verdict.state == "dead" and cause is None and not (verdict.gets_letter and "pruned" in verdict.error):
        yield "pruned part not named"
