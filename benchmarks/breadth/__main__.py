"""Times each feature beside its natural limit or its best peer, and prints the worst gap first."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from actors.messages.topology import Topology
from benchmarks import report
from benchmarks.breadth.registry import DISTANT, SQLITE, all_cases
from benchmarks.breadth.timing import Times
from benchmarks.stored_stack import Servers
from tests.lab import broker as queues
from tests.lab.site import ROOT

_ROUND_TRIP = 0.001  # seconds
_LONGEST_CASE = 120


def measure(case, servers):
    """Runs a case in a new process, and returns its times, or None if it failed. The relay stays in this process."""
    app_name = f"breadth{os.urandom(4).hex()}"
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="benchmark-")))
        stack.callback(_delete_queues, case, app_name, servers.broker)
        if case.store == SQLITE:
            direct_url = url = str(folder / "store.sqlite3")
        else:
            direct_url, url = stack.enter_context(servers.store(_ROUND_TRIP if case.store == DISTANT else 0))
        result = folder / "result.json"
        orders = {"module": case.module, "name": case.name, "result_file": str(result)}
        orders |= {"broker_url": servers.broker.url, "direct_store_url": direct_url, "store_url": url}
        _run_process(orders, app_name)
        return Times(*json.loads(result.read_text())) if result.exists() else None


def _run_process(orders, app_name):
    command = [sys.executable, "-m", "benchmarks.breadth.one_case"]
    env = os.environ | {"APP_NAME": app_name}
    with subprocess.Popen(command, cwd=ROOT, env=env, stdin=subprocess.PIPE, stdout=sys.stderr) as process:
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(json.dumps(orders).encode(), _LONGEST_CASE)
        finally:
            process.send_signal(signal.SIGINT)  # if it still runs, it shows where, and ends its supervisors


def _delete_queues(case, app_name, broker):
    """So that what one case has sent does not slow the broker for the next."""
    app = getattr(sys.modules[case.module], "app", None)
    queues.delete(broker, *(Topology(app_name).task(job).key for job in (app.jobs if app else ())))


def main():
    parser = argparse.ArgumentParser(prog="scripts/benchmark breadth", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TEXT", help="run the cases whose file or name has one of these")
    parser.add_argument("--rounds", type=int, default=1, help="run each case so often, and report its median round")
    parser.add_argument("--list", action="store_true", help="only list the cases")
    arguments = parser.parse_args()
    cases = all_cases()
    for text in arguments.names:
        if not any(case.matches(text) for case in cases):
            parser.error(f"no case has {text!r} in its name. See --list")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    chosen = [case for case in cases if any(map(case.matches, arguments.names or [""]))]
    if arguments.list:
        print(*(case.name for case in chosen), sep="\n")
        return

    rounds = {case: [] for case in chosen}
    with Servers() as servers:
        for case in chosen * arguments.rounds:
            began = time.monotonic()
            rounds[case].append(times := measure(case, servers))
            outcome = f"gap {times.gap:.1f}" if times else "failed"
            print(f"{case.name}: {outcome}, in {time.monotonic() - began:.1f} s", file=sys.stderr, flush=True)

    failed = [case.name for case, each in rounds.items() if None in each]
    medians = {case: _median(each) for case, each in rounds.items() if None not in each}
    print(report.machine(servers.broker), f"{arguments.rounds} round(s)\n", sep="; ")
    print(report.gap_table(medians))
    if failed:
        sys.exit(f"\nThese cases failed: {'; '.join(failed)}")


def _median(rounds):
    return sorted(rounds, key=lambda times: times.gap)[len(rounds) // 2]


main()
