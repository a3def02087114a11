"""Checks the promises against what handlers, producers and the fault driver wrote down. It imports none of the product.

python -m tests.proof.history FILE checks a file of JSON Lines. docs/explanation/evidence.md describes the entries.
"""

import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tests.lab.entries import read_entries
from tests.proof import history_keys, history_loops
from tests.proof import history_stored as stored_work
from tests.proof.history_acks import Acks
from tests.proof.history_backlogs import check_backlog
from tests.proof.history_excuses import Excuses
from tests.proof.history_giving_way import check_giving_way
from tests.proof.history_runs import read_messages, read_runs
from tests.proof.history_stalls import check_stalls
from tests.proof.history_steps import check_long_work
from tests.proof.history_tasks import check_message
from tests.proof.history_windows import Windows, described


class Violation(NamedTuple):
    kind: str
    detail: str


@dataclass
class Findings:
    violations: list = field(default_factory=list)
    runs: list = field(default_factory=list)
    longest_gap: dict = field(default_factory=dict)  # by loop, from the end of one run to the start of the next
    excuses: Excuses = field(default_factory=Excuses)
    watched: dict = field(default_factory=dict)  # by job, the seconds in which a stall would have counted

    def add(self, kind, detail):
        self.violations.append(Violation(kind, detail))

    @property
    def excused(self):
        """How many repeats the manual allows, by the name of their window."""
        return self.excuses.by_window()

    @property
    def kinds(self):
        return {violation.kind for violation in self.violations}


def check(entries):
    by_kind = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry["t"]):
        by_kind[entry["what"]].append(entry)
    by_kind["fault"] = [described(fault) for fault in by_kind["fault"]]
    by_kind["sent"] = sorted(by_kind["sent"] + stored_work.sends_that_committed(by_kind), key=lambda sent: sent["t"])
    findings = Findings(runs=read_runs(by_kind))
    by_job = defaultdict(list)
    for run in findings.runs:
        by_job[run.job].append(run)
    windows = Windows(by_kind["fault"], findings.runs, by_kind["held"], by_kind["stored"])
    for loop in by_kind["loop"]:
        runs = [run for run in by_job[loop["job"]] if not run.id.endswith("-trigger")]
        history_loops.check_overlaps(by_job[loop["job"]], "overlap", findings)
        history_loops.check_early(runs, by_kind["fault"], findings)
        history_loops.check_chain(loop, runs, findings)
        history_loops.check_slots(runs, by_kind["stored"], windows, findings)
        history_loops.check_interrupted(runs, findings)
        history_loops.check_alive(loop, runs, by_kind["calm"], findings)
    history_keys.check_keys(by_kind, windows, findings)
    _check_messages(by_job, by_kind, findings)
    _check_tasks(by_job, by_kind, windows, findings)
    stored_work.check(by_job, by_kind, windows, findings)
    check_giving_way(by_kind, windows, findings)
    check_long_work(by_kind, findings)
    check_stalls(by_job, by_kind, findings)
    return findings


def _check_tasks(by_job, by_kind, windows, findings):
    """Only for jobs that a `task` entry declares. Keyed work is judged by its keys instead."""
    for task in {task["job"]: task for task in by_kind["task"]}.values():
        if not task.get("keyed"):
            messages = read_messages(task["job"], by_job[task["job"]], by_kind)
            acks = Acks(task["job"], messages, by_kind)
            for message in messages:
                check_message(message, task["attempts"], windows, acks, findings)
            check_backlog(task["job"], messages, by_kind, windows, acks, findings)


def _check_messages(by_job, by_kind, findings):
    """A `loss` entry says that the broker's disk was lost, which releases it from what it held then."""
    tracked = {entry["job"] for entry in by_kind["tracked"]}
    done = {(run.job, name) for runs in by_job.values() for run in runs if run.ended for name in (run.id, run.key)}
    done |= {(letter["job"], name) for letter in by_kind["dead"] for name in (letter["id"], letter.get("key"))}
    last_loss = max((loss["t"] for loss in by_kind["loss"]), default=float("-inf"))
    for sent in by_kind["sent"]:
        is_promised = sent["job"] not in tracked and "expires" not in sent and sent.get("began", sent["t"]) > last_loss
        if is_promised and (sent["job"], sent.get("key", sent["id"])) not in done:
            findings.add("lost task", f"{sent['job']} {sent['id']}, confirmed at {sent['t']:.3f}")
    for row in by_kind["row"]:
        if (row["job"], row["key"]) not in done:
            findings.add("missed row", f"{row['job']} key {row['key']}, committed at {row['t']:.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_file():
        sys.exit("Give the path of one history file.")
    result = check(read_entries(Path(sys.argv[1]).read_bytes()))
    for violation in result.violations:
        print(*violation, sep=": ")
    for (window, cause), count in Counter((each.window, each.cause) for each in result.excuses.granted).items():
        print(f"excused, {window}: {count:,} by {cause}")
    print(f"{len(result.runs):,} runs, {len(result.violations):,} broken promises")
    sys.exit(bool(result.violations))
