"""Runs every case on one broker, round by round, so that a slow spell of the machine falls on all alike."""

import argparse
import importlib.metadata
import signal
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks import alone, faults, peers, report
from tests.lab.broker import Broker

SECTIONS = {section.__name__: section for section in peers.SECTIONS + alone.SECTIONS}
FAULTS = {fault.__name__: fault for fault in faults.FAULTS}
GROUPS = {
    "peers": [section.__name__ for section in peers.SECTIONS],
    "alone": [section.__name__ for section in alone.SECTIONS],
    "faults": list(FAULTS),
}

parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of: {', '.join([*GROUPS, *SECTIONS, *FAULTS])}")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--chart", type=Path, default=Path(".cache/benchmark.svg"))
arguments = parser.parse_args()
chosen = [name for word in arguments.sections or GROUPS for name in GROUPS.get(word, [word])]
if unknown := set(chosen) - {*SECTIONS, *FAULTS}:
    parser.error(f"there is no section {unknown.pop()!r}")

signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the workers are ended too
results, behaviours = defaultdict(lambda: defaultdict(list)), {}
with tempfile.TemporaryDirectory(prefix="benchmark-") as folder, Broker(folder) as broker:
    for round in range(1, arguments.rounds + 1):
        for name in (name for name in chosen if name in SECTIONS):
            for measure, case, value in SECTIONS[name](broker):
                print(f"round {round}: {measure}: {case.name}: {value:.5g}", file=sys.stderr, flush=True)
                results[measure][case.name].append(value)
    for fault in (FAULTS[name] for name in chosen if name in FAULTS):
        behaviours[name := fault.__name__.replace("_", " ")] = {case.name: text for case, text in fault(broker)}
        print(f"{name}: {behaviours[name]}", file=sys.stderr, flush=True)

versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("pika", "celery", "dramatiq", "taskiq"))
print(f"{report.machine(broker)}, {versions}; {arguments.rounds} round(s), and each fault once\n")
if results:
    print(report.table(results), end="\n\n")
    arguments.chart.write_text(report.chart(results))
if behaviours:
    print(report.fault_table(behaviours))
