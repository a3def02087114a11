"""Judges keyed work: a key never runs twice at once, and not again once its handler has returned."""

import json
from collections import defaultdict
from itertools import pairwise

from tests.proof.history_loops import check_overlaps
from tests.proof.history_stored_windows import OF_THE_STORE
from tests.proof.history_windows import ACK, ACTOR_HIT, DIED_ON_RETURN, RECONNECT, SUPERVISOR_KILLED

KEY_NOT_STORED = "key not stored"
LEASE = 60.0  # after which the key of an actor that has not reached the store is given away
_WRITES_WAIT = OF_THE_STORE | {"freeze_actor", "freeze_host"}


def check_keys(by_kind, windows, findings):
    """A `stored` entry has its key as the store has it, which is JSON."""
    stored = {
        (entry["job"], str(json.loads(entry["key"]))): entry["t"]
        for entry in reversed(by_kind["stored"])
        if "key" in entry
    }
    by_key = defaultdict(list)
    for run in findings.runs:
        if run.key is not None:
            by_key[run.job, str(run.key)].append(run)
    for (job, key), runs in by_key.items():
        check_overlaps(runs, "key run twice at once", findings)
        for before, after in pairwise(runs):
            if not before.ended:
                continue
            was_stored = stored.get((job, key), after.start) < after.start
            options = {} if was_stored else _windows_of(before, after, windows)
            if not findings.excuses.grant_any(f"{job} key {key}", options):
                findings.add("repeated key", f"key {key}: {after} repeats {before}")


def _windows_of(first, again, windows):
    if windows.thread_went_on(first):  # which it does only once the store has the key
        return {}
    waits = windows.spans(_WRITES_WAIT, first.host, first.job, before=ACK, after=RECONNECT)
    since, until = next(iter(waits.touching(first.last, first.last)), (first.last, first.last + ACK))
    outages = windows.causes(_WRITES_WAIT, first, since, again.start)[:1] if until - since >= LEASE else []
    # Once its actor is dead, the key is stored only when it is next wanted. Until then its supervisor speaks for it.
    if windows.causes(ACTOR_HIT, first, first.last, until, end="hit") or windows.has_died_by(first, until):
        until = again.start
    kills = windows.causes(SUPERVISOR_KILLED, first.host, first.last, min(until, again.start), end="hit")
    return {DIED_ON_RETURN: windows.death_on_return(first), KEY_NOT_STORED: kills + outages}
