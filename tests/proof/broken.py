"""Runs the chaos run on broken copies of the product. It fails unless each shows its own kind of violation."""

import argparse
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.lab.site import ROOT
from tests.proof import chaos
from tests.proof.chaos import Aim

_SECONDS = 14


class Breakage(NamedTuple):
    what: str
    file: str
    old: str  # which must be in the file exactly once
    new: str
    aim: Aim  # the faults and loads that bring it out, and the violation that it must cause


BREAKAGES = {
    "1": Breakage(
        "a lost timer is not reseeded",
        "supervisor/fleet/reseeding.py",
        "OVERDUE = 1.0",
        "OVERDUE = 1e9",
        Aim("lost loop", faults=["purge_timers"]),
    ),
    "2": Breakage(
        "a loop starts as soon as it has its echo",
        "actors/loops/machine.py",
        "early = plan.start - self._clock.read(now)",
        "plan, early = plan._replace(start=self._clock.read(now)), 0",
        Aim("early start", faults=["reload"]),
    ),
    "3": Breakage(
        "a successor takes a done slot for an interrupted one",
        "actors/loops/machine.py",
        "        if self.record.over == Over.YES:\n",
        "        if not self.record.slot:\n",
        Aim("done slot run again", faults=["reload"]),
    ),
    "4": Breakage(
        "a failed task is acknowledged, and its retry is not sent",
        "actors/tasks/machine.py",
        "            delivery.copy = next\n            self._publish(delivery, now)",
        "            self._finish(delivery, now)",
        Aim("lost task", loads=["tasks"]),
    ),
    "5": Breakage(
        "a message that has finished runs again after its actor's death",
        "actors/tasks/machine.py",
        "if ours and token in found.finished:",
        "if False:",
        Aim("returned task run again", faults=["backlog1", "backlog8"]),
    ),
    "6": Breakage(
        "a message that is delivered again does not wait for its live run",
        "actors/tasks/machine.py",
        "elif token in found.running:",
        "elif False:",
        Aim("task run twice at once", faults=["send_heavy"]),
    ),
    "7": Breakage(
        "a supervisor sleeps through one job's crash loop",
        "supervisor/processes/pool.py",
        "            if self.backoff.crash_loop:\n",
        "            if self.backoff.crash_loop:\n                __import__('time').sleep(18)\n",
        Aim("stalled job", faults=["crash_loop"], loads=["tasks", "transactions"]),
    ),
    "8": Breakage(
        "`once` is true every time",
        "actors/store/once.py",
        "return bool((yield tables.inbox.ADD,",
        "return 1 + len((yield tables.inbox.ADD,",
        Aim("repeated effect", faults=["kill_actor"], loads=["transactions"]),
    ),
    "9": Breakage(
        "a limit does not count the runs under way",
        "actors/tracked/claimer.py",
        "queues[key].running = count",
        "queues[key].running = 0",
        Aim("limit exceeded", loads=["options"]),
    ),
    "10": Breakage(
        "keys that another release made are not made again",
        "actors/definitions.py",
        "keyed_by=keyed_by if",
        'keyed_by=short_id("the same in every release")[:16] if',
        Aim("wrong ending", faults=["reload"], loads=["options"]),
    ),
    "11": Breakage(
        "a row that cannot be read kills its actor",
        "actors/tracked/attempt.py",
        "except Unreadable as error:",
        "except ZeroDivisionError as error:",
        Aim("bad row not named", loads=["transactions"]),
    ),
    "11-burst": Breakage(
        "a burst of joins keeps all other joins waiting",
        "actors/tracked/joins.py",
        "    if changes:\n",
        "    for _ in changes:\n        db.execute('select pg_sleep(0.015)')\n    if changes:\n",
        Aim("stalled job", faults=["join_burst"], loads=["transactions"]),
    ),
    "12": Breakage(
        "a run that gives way spends an attempt",
        "actors/retry.py",
        "NextStep(outcome.kind, outcome.wait, attempt)",
        "NextStep(outcome.kind, outcome.wait, attempt + 1)",
        Aim("attempt spent", faults=["reload"], loads=["options"]),
    ),
    "joins": Breakage(
        "every join becomes a dead letter",
        "actors/tracked/joins.py",
        '"open", "succeeded")',
        '"open", "failed")',
        Aim("innocent letter", loads=["transactions"]),
    ),
}


def broken_text(breakage):
    text = (ROOT / breakage.file).read_text()
    if (count := text.count(breakage.old)) != 1:
        raise LookupError(
            f"{breakage.file} has {breakage.old!r} {count} times, and not once. Change the entry in BREAKAGES, so that"
            f" it still breaks this: {breakage.what}."
        )
    return text.replace(breakage.old, breakage.new)


def is_found_in_a_copy(name, seed):
    """The copy has the tests too, so that no process can import the product from where it is whole."""
    breakage = BREAKAGES[name]
    text = broken_text(breakage)
    with tempfile.TemporaryDirectory(prefix="broken-") as copy:
        for package in "actors", "supervisor", "tests":
            shutil.copytree(ROOT / package, Path(copy, package))
        Path(copy, breakage.file).write_text(text)
        command = [sys.executable, "-m", "tests.proof.broken", "--in-place", "--seed", str(seed), name]
        return subprocess.run(command, cwd=copy).returncode == 0


def violations_in_place(name, seed):
    """How many there are of each kind, under this breakage's faults and loads."""
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    began = time.monotonic()
    findings, _, _ = chaos.run(folder, seconds=_SECONDS, seed=seed, aim=BREAKAGES[name].aim)
    kinds = Counter(violation.kind for violation in findings.violations)
    found = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common()) or "no violation"
    print(f"{name}: {found}, in {time.monotonic() - began:.0f} s ({folder}/marks.jsonl)", flush=True)
    return kinds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(BREAKAGES)}; a number is that of a promise")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--unbroken", action="store_true", help="the same runs on the whole product, which must pass")
    parser.add_argument("--in-place", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - BREAKAGES.keys():
        parser.error(f"there is no breakage {min(unknown)!r}. Choose from {', '.join(BREAKAGES)}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the supervisors are ended too
    failed = []
    for name in arguments.names or BREAKAGES:
        breakage = BREAKAGES[name]
        if arguments.in_place:
            return breakage.aim.violation not in violations_in_place(name, arguments.seed)
        if arguments.unbroken:
            passed = not violations_in_place(name, arguments.seed)
        else:
            print(f"{name}: {breakage.what}, which must show as {breakage.aim.violation!r}", flush=True)
            passed = is_found_in_a_copy(name, arguments.seed)
        if not passed:
            failed.append(name)
    print(f"not as expected: {', '.join(failed)}" if failed else "all as expected")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
