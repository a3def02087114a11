"""Tests the checker: plants violations in a real history, and counts how many of them it reports.

A planter is a function that is given the `Source` and a seeded `random.Random`, and yields plants. They are checked
together, so no two of them may concern the same work. It must draw its places evenly from all that there are, amid the
faults too.
"""

import random
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from tests.proof import history

REQUIRED = 0.95  # the share of each kind that the checker must find
MOST = 400  # plants of one kind in one check


class Plant(NamedTuple):
    named: str  # it counts as found if a new violation of the planter's kind has this text in its detail
    add: list = ()  # new entries
    remove: list = ()  # entries of the source


class Planter(NamedTuple):
    name: str
    kind: str  # of the violation that the checker must report
    plant: Callable
    rounds: int = 1  # for a planter that can yield only a few plants at a time


class Score(NamedTuple):
    planter: Planter
    planted: int
    missed: list  # of each plant that was not found, its `named`

    @property
    def found(self):
        return self.planted - len(self.missed)

    @property
    def is_enough(self):
        return self.found >= REQUIRED * self.planted


class Source:
    """A real history, with the indexes that planters need. They must not change its entries."""

    def __init__(self, entries):
        self.entries = sorted(entries, key=lambda entry: entry["t"])
        self.findings = history.check(self.entries)
        self.by_kind = defaultdict(list)
        self.runs_of = defaultdict(list)  # by job, in the order of their starts
        self._by_run = defaultdict(list)
        self._copies = 0
        for entry in self.entries:
            self.by_kind[entry["what"]].append(entry)
            if "run" in entry:
                self._by_run[entry["run"]].append(entry)
        for run in self.findings.runs:
            self.runs_of[run.job].append(run)
        faults = self.by_kind["fault"] or self.entries
        self.first_fault = faults[0]["t"]
        self.last_fault = max(fault.get("ended", fault["t"]) for fault in faults)  # when it was over
        # Amid faults of all kinds a stall is no violation. A run this long has a spell with few, as `chaos.py` says.
        self.has_quiet_spell = self.last_fault - self.first_fault > 120

    def bearing_on(self, plants):
        """All entries but those of the loops and plain tasks that these plants leave alone, which only slow a check."""
        entries = [entry for plant in plants for entry in (*plant.add, *plant.remove)]
        apart = {job["job"] for job in self.by_kind["loop"] + self.by_kind["task"]}
        apart -= {entry.get("job") for entry in entries}
        return [entry for entry in self.entries if entry.get("job") not in apart or entry["what"] == "fault"]

    def entries_of(self, run):
        return self._by_run[run.name]

    def runs_from(self, job, time):
        runs = self.runs_of[job]
        return (runs[index] for index in range(bisect_left(runs, time, key=lambda run: run.start), len(runs)))

    def next_run(self, job, time):
        return next(self.runs_from(job, time), None)

    def copy_of(self, run, start, *, beside=None, **fields):
        """The entries of a new run like this one, but from `start`, and in the thread of the run `beside` it."""
        self._copies += 1
        name = f"planted {self._copies}"
        if beside:
            place = self.entries_of(beside)[0]
            fields = {field: place[field] for field in ("host", "pid", "born", "thread") if field in place} | fields
        shift = start - run.start
        copies = [entry | {"run": name, "thread": name, "t": entry["t"] + shift} for entry in self.entries_of(run)]
        for entry in copies:
            if entry.get("wall"):
                entry["wall"] += shift
        return [entry | fields for entry in copies]


def name_of(entries):
    """How a violation's detail names the run that has these entries."""
    start = entries[0]
    return f"{start['id']} on {start['host']} from {start['t']:.3f}"


def draw(chance, places):
    """An even sample."""
    places = list(places)
    return chance.sample(places, min(len(places), MOST))


def score(source, planter, seed=0):
    chance = random.Random(seed)
    known = set(source.findings.violations)
    planted, missed = 0, []
    for _ in range(planter.rounds):
        plants = list(planter.plant(source, chance))
        if not plants:
            continue
        removed = {id(entry) for plant in plants for entry in plant.remove}
        entries = [entry for entry in source.bearing_on(plants) if id(entry) not in removed]
        entries += [entry for plant in plants for entry in plant.add]
        new = set(history.check(entries).violations) - known
        details = "\n".join(violation.detail for violation in new if violation.kind == planter.kind)
        planted += len(plants)
        missed += [plant.named for plant in plants if plant.named not in details]
    return Score(planter, planted, missed)
