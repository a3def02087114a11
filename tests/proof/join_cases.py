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
    waiter = Waiter(choice(_STATES), *(choice((False, True)) for _ in range(4)), failed=choice((None, "part")))
    cause = choice((None, Cause("job", "dead"), Cause("job", "expired"))) if waiter.failed else None
    verdict = judge(waiter, cause)
    kinds = _violations(waiter, cause, verdict) if verdict else []
    return [Violation(kind, f"{waiter} and {cause} give {verdict}") for kind in kinds], SimpleNamespace(steps=1)


def _violations(waiter, cause, verdict):
    if waiter.state not in ("parked", "dead"):
        yield "join changed after its start or its end"
    if waiter.state == "dead" and waiter.is_dropped:
        yield "dropped join goes on"
    if waiter.state == "dead" and not waiter.is_blocked:
        yield "dead letter goes on by itself"
    if verdict.state == "dead" and cause is None and not (verdict.gets_letter and "pruned" in verdict.error):
        yield "pruned part not named"
