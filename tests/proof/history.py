"""Checks the promises against what handlers, producers and the fault driver wrote down. It imports none of the product.

python -m tests.proof.history FILE checks a file of JSON Lines. docs/promises.md describes the entries.
"""

import json
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from tests.proof import history_stored as stored_work
from tests.proof.history_backlogs import check_backlog
from tests.proof.history_runs import read_messages, read_runs
from tests.proof.history_stalls import check_stalls
from tests.proof.history_tasks import check_message
from tests.proof.history_windows import Windows

_CLOCK_GRAIN = 0.002
_STEPPING = 0.1
_RECORDING = 1.0  # a run that ends this close to a fault may be too late to be recorded


class Violation(NamedTuple):
    kind: str
    detail: str


@dataclass
class Findings:
    violations: list = field(default_factory=list)
    runs: list = field(default_factory=list)
    longest_gap: dict = field(default_factory=dict)  # by loop, from the end of one run to the start of the next
    excused: Counter = field(default_factory=Counter)  # repeats that the manual allows, by the name of their window
    watched: dict = field(default_factory=dict)  # by job, the seconds in which a stall would have counted

    def add(self, kind, detail):
        self.violations.append(Violation(kind, detail))

    @property
    def kinds(self):
        return {violation.kind for violation in self.violations}


def check(entries):
    by_kind = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry["t"]):
        by_kind[entry["what"]].append(entry)
    by_kind["fault"] = [_with_defaults(fault) for fault in by_kind["fault"]]
    by_kind["sent"] = sorted(by_kind["sent"] + stored_work.sends_that_committed(by_kind), key=lambda sent: sent["t"])
    findings = Findings(runs=read_runs(by_kind))
    by_job = defaultdict(list)
    for run in findings.runs:
        by_job[run.job].append(run)
    for loop in by_kind["loop"]:
        runs = [run for run in by_job[loop["job"]] if not run.id.endswith("-trigger")]
        _check_overlaps(by_job[loop["job"]], "overlap", findings)
        _check_early(runs, by_kind["fault"], findings)
        _check_chain(loop, runs, findings)
        _check_slots(runs, by_kind, findings)
        _check_interrupted(runs, findings)
        _check_alive(loop, runs, by_kind["calm"], findings)
    _check_keys(findings.runs, by_kind["fault"], findings)
    _check_messages(by_job, by_kind, findings)
    windows = Windows(by_kind["fault"], findings.runs)
    _check_tasks(by_job, by_kind, windows, findings)
    _check_stored_work(by_job, by_kind, windows, findings)
    check_stalls(by_job, by_kind, findings)
    return findings


def _with_defaults(fault):
    """A fault is undone at `ended`, and the product has had time to get over it by `until`."""
    ended = fault.get("ended", fault.get("until", fault["t"]))
    return {"kind": None, "target": None, "job": None, "ended": ended, "until": ended} | fault


def _check_tasks(by_job, by_kind, windows, findings):
    """Only for jobs that a `task` entry declares. Keyed work is judged by its keys instead."""
    for task in {task["job"]: task for task in by_kind["task"]}.values():
        if not task.get("keyed"):
            messages = read_messages(task["job"], by_job[task["job"]], by_kind)
            for message in messages:
                check_message(message, task["attempts"], windows, findings)
            check_backlog(task["job"], messages, by_kind, windows, findings)


def _check_stored_work(by_job, by_kind, windows, findings):
    stored_work.check_transactions(by_job, by_kind, findings)
    stored_work.check_effects(by_job, by_kind, findings)
    stored_work.check_joins(by_kind, findings)
    for tracked in by_kind["tracked"]:
        stored_work.check_repeats(tracked, by_job[tracked["job"]], windows, findings)
    for limit in by_kind["limit"]:
        stored_work.check_limit(limit, by_job, by_kind, findings)
    for schedule in by_kind["schedule"]:
        # Its runs' `wall` is the store's clock, so no step of a host's clock excuses an early start.
        runs = [run for run in by_job[schedule["job"]] if run.id.rpartition("@")[0] == schedule["name"]]
        loop = schedule | {"job": f"{schedule['job']} {schedule['name']}"}
        _check_overlaps(runs, "overlap", findings)
        _check_early(runs, [], findings)
        _check_chain(loop, runs, findings)
        _check_interrupted(runs, findings)
        _check_alive(loop, runs, by_kind["calm"], findings)


def _check_overlaps(runs, kind, findings):
    latest = None
    for run in runs:
        if latest and run.start < latest.last:
            findings.add(kind, f"{run} began during {latest}")
        latest = run if not latest or run.last > latest.last else latest


def _check_early(runs, faults, findings):
    """A clock that is stepped between the decision to start and the handler's first line says nothing of either."""
    steps = [(f["target"], at) for f in faults if f.get("kind") == "step_clock" for at in (f["t"], f["ended"])]
    for run in runs:
        if run.wall < run.due - _CLOCK_GRAIN and not any(
            host == run.host and abs(run.start - at) < _STEPPING for host, at in steps
        ):
            findings.add("early start", f"{run} began {run.due - run.wall:.3f} s before its slot")


def _check_chain(loop, runs, findings):
    for before, after in pairwise(runs):
        step = after.slot - before.slot
        if step < 0:
            findings.add("fork", f"{after} came after the later slot {before}")
        elif "every" in loop and abs(step - round(step / loop["every"]) * loop["every"]) > _CLOCK_GRAIN:
            findings.add("fork", f"{after} is not on the grid of {before}")
        elif "between" in loop and 0 < step < loop["between"] - _CLOCK_GRAIN:
            findings.add("fork", f"{after} follows {before} too soon")
        findings.longest_gap[loop["job"]] = max(findings.longest_gap.get(loop["job"], 0), after.start - before.last)


def _during_a_fault(run, faults):
    return any(
        fault["t"] - _RECORDING <= run.last <= fault["until"] and fault.get("target") in (None, run.host)
        for fault in faults
    )


def _check_slots(runs, by_kind, findings):
    stored = {entry["id"]: entry["t"] for entry in reversed(by_kind["stored"])}
    ended = {}
    for run in runs:
        if earlier := ended.get(run.id):
            if stored.get(run.id, run.start) < run.start or not _during_a_fault(earlier, by_kind["fault"]):
                findings.add("done slot run again", f"{run} repeats {earlier}")
            else:
                findings.excused["slot not recorded"] += 1
        if run.ended:
            ended[run.id] = run


def _check_interrupted(runs, findings):
    ended = {run.id for run in runs if run.ended}
    for before, after in pairwise(runs):
        if after.slot > before.slot and before.id not in ended:
            findings.add("interrupted slot not rerun", f"{before} never ended, and {after} followed")


def _check_alive(loop, runs, calms, findings):
    """A `calm` entry ends a time without faults, long enough for every loop to have come round."""
    for calm in calms:
        if not any(calm["since"] <= run.last and run.start <= calm["t"] for run in runs):
            findings.add("lost loop", f"{loop['job']} did not run from {calm['since']:.1f} to {calm['t']:.1f}")


def _unseen_kills(faults):
    """While the store refuses writes no key is stored, so a kill in that time reaches back to its start."""
    kills = [fault for fault in faults if fault.get("kills")]
    refusals = [fault for fault in faults if fault["kind"] == "store_read_only"]
    return kills + [
        kill | {"t": refusal["t"]}
        for kill in kills
        for refusal in refusals
        if refusal["t"] < kill["t"] <= refusal["ended"] + _RECORDING
    ]


def _check_keys(runs, faults, findings):
    kills = _unseen_kills(faults)
    by_key = defaultdict(list)
    for run in runs:
        if run.key is not None:
            by_key[run.job, run.key].append(run)
    for same in by_key.values():
        _check_overlaps(same, "key run twice at once", findings)
        for before, after in pairwise(same):
            if before.ended and _during_a_fault(before, kills):
                findings.excused["key not stored"] += 1
            elif before.ended:
                findings.add("repeated key", f"key {after.key}: {after} repeats {before}")


def _check_messages(by_job, by_kind, findings):
    """A `loss` entry says that the broker's disk was lost, which releases it from what it held then.

    It held no tracked run.
    """
    tracked = {entry["job"] for entry in by_kind["tracked"]}
    done = {(run.job, name) for runs in by_job.values() for run in runs if run.ended for name in (run.id, run.key)}
    done |= {(letter["job"], name) for letter in by_kind["dead"] for name in (letter["id"], letter.get("key"))}
    last_loss = max((loss["t"] for loss in by_kind["loss"]), default=float("-inf"))
    for sent in by_kind["sent"]:
        is_promised = sent["job"] in tracked or sent.get("began", sent["t"]) > last_loss
        if is_promised and (sent["job"], sent.get("key", sent["id"])) not in done:
            findings.add("lost task", f"{sent['job']} {sent['id']}, confirmed at {sent['t']:.3f}")
    for row in by_kind["row"]:
        if (row["job"], row["key"]) not in done:
            findings.add("missed row", f"{row['job']} key {row['key']}, committed at {row['t']:.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_file():
        sys.exit("Give the path of one history file.")
    result = check(map(json.loads, Path(sys.argv[1]).read_bytes().splitlines()))
    for violation in result.violations:
        print(*violation, sep=": ")
    for window, count in result.excused.most_common():
        print(f"excused, {window}: {count:,}")
    print(f"{len(result.runs):,} runs, {len(result.violations):,} broken promises")
    sys.exit(bool(result.violations))
