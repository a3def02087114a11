"""Gathers a history's entries into runs, and runs into the messages that they were for."""

import math
from dataclasses import dataclass, field


@dataclass(slots=True)
class Run:
    name: str  # the `run` of its entries
    job: str
    id: str
    host: str
    process: tuple
    thread: int | None
    start: float
    last: float  # its last sign of life
    wall: float | None
    due: float | None
    key: object
    limit_key: object = None  # its key under a limit
    attempt: int | None = None
    release: str | None = None  # of the app, where that has two
    gave_way: bool = False  # it saw that its actor was leaving, and ended early
    ended: bool = False  # the handler came to its last line
    raised: bool = False  # an exception left the handler, whoever caused it
    failure: str | None = None  # "raise", "crash" or "hang", if it set out to fail

    @property
    def pid(self):
        return self.process[1]

    @property
    def slot(self):
        return float(self.id.rpartition("@")[2])

    @property
    def cut_short(self):
        return not (self.ended or self.raised)

    def took(self, delivery):
        """Whether a `delivered` entry is of its process, and from before it began."""
        return (delivery["host"], delivery["pid"]) == (self.host, self.pid) and delivery["t"] <= self.start

    def __str__(self):
        return f"{self.id} on {self.host} from {self.start:.3f} to {self.last:.3f}"


@dataclass(slots=True)
class Message:
    job: str
    id: str
    sent: dict | None = None  # the entry, if its send was confirmed
    unsure: list = field(default_factory=list)  # otherwise, the job's sends that were not: it came from one of them
    runs: list = field(default_factory=list)  # in the order of their starts
    deliveries: list = field(default_factory=list)  # its `delivered` entries
    relayings: list = field(default_factory=list)  # its `relaying` entries
    postings: list = field(default_factory=list)  # its `posting` entries
    letters: int = 0
    letter_stored: float = math.inf  # when an actor first heard that the broker had its letter

    def __str__(self):
        return f"{self.job} {self.id}"


def began(entry):
    """An entry is written once its send or its sample is over, and may say when that began."""
    return entry.get("began", entry["t"])


def read_runs(by_kind):
    runs = {}
    for e in by_kind["start"]:
        process = e["host"], e.get("pid"), e.get("born")
        runs[e["run"]] = Run(
            e["run"],
            e["job"],
            e["id"],
            e["host"],
            process,
            e.get("thread"),
            e["t"],
            e["t"],
            e.get("wall"),
            e.get("due"),
            e.get("key"),
            e.get("limit_key"),
            e.get("attempt"),
            e.get("release"),
        )
    for what in ("tick", "fail", "gave way", "end", "raised"):
        for entry in by_kind[what]:
            run = runs[entry["run"]]
            run.last = max(run.last, entry["t"])
            if what == "fail":
                run.failure = entry["how"]
            elif what == "gave way":
                run.gave_way = True
            elif what == "end":
                run.ended = True
            elif what == "raised":  # even after `end`: a timeout's exception can come on the very last line
                run.ended, run.raised = False, True
    return list(runs.values())


def read_messages(job, runs, by_kind):
    messages = {sent["id"]: Message(job, sent["id"], sent) for sent in by_kind["sent"] if sent["job"] == job}
    unsure = [send for send in by_kind["unsure"] if send["job"] == job]

    def message(id):
        return messages.get(id) or messages.setdefault(id, Message(job, id, unsure=unsure))

    for run in runs:
        message(run.id).runs.append(run)
    for delivery in by_kind["delivered"]:
        if delivery["job"] == job:
            message(delivery["id"]).deliveries.append(delivery)
    for relaying in by_kind["relaying"]:
        if relaying["job"] == job:
            message(relaying["id"]).relayings.append(relaying)
    for posting in by_kind["posting"]:
        if posting["job"] == job:
            message(posting["id"]).postings.append(posting)
    for posted in reversed(by_kind["posted"]):
        if posted["job"] == job:
            message(posted["id"]).letter_stored = posted["t"]
    for letter in by_kind["dead"]:
        if letter["job"] == job:
            message(letter["id"]).letters += 1
    return list(messages.values())
