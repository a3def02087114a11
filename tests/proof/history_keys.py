"""Judges keyed work: a key never runs twice at once, and not again once its handler has returned."""

import json
from collections import defaultdict
from itertools import pairwise

from tests.proof.history_loops import check_overlaps
from tests.proof.history_stored_windows import lost_ending_causes
from tests.proof.history_windows import DIED_ON_RETURN

KEY_NOT_STORED = "key not stored"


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
    return {
        DIED_ON_RETURN: windows.death_on_return(first),
        KEY_NOT_STORED: lost_ending_causes(first, again.start, windows),
    }
