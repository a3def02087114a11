"""Judges whether a job that had work went without a run, while it and at least one host were free of faults."""

import math

from tests.proof.history_spans import Spans
from tests.proof.history_stored_windows import OF_THE_STORE

PATIENCE = 10.0  # twice the wait for a dead host's answer
KEY_LEASE = 60.0
_OF_THE_BROKER = {"kill_broker", "wipe_broker", "partition", "alarm", "purge_timers", "delete_timers"}


def check_stalls(by_job, by_kind, findings):
    """A loop always has work. It and a tracked task are judged if their entry has a `patience`."""
    jobs = by_kind["task"] + [job for job in by_kind["loop"] + by_kind["tracked"] if "patience" in job]
    if not jobs:
        return
    end = max(entries[-1]["t"] for entries in by_kind.values() if entries)
    hosts = {run.host: run.start for run in reversed(findings.runs)}  # each is known to be up from its first run on
    for job in jobs:
        name, patience = job["job"], job.get("patience", PATIENCE)
        runs = by_job[name]
        waiting = _waiting(name, runs, by_kind, end) if job["what"] != "loop" else Spans([(job["t"], end)])
        idle = waiting - Spans((run.start, run.last) for run in runs)
        clear = [
            (Spans([(since, end)]) - _troubles(job, host, by_kind["fault"])).longer_than(patience)
            for host, since in hosts.items()
        ]
        findings.watched[name] = sum(b - a for a, b in Spans(span for spans in clear for span in spans))
        for a, b in Spans(span for spans in clear for span in (spans & idle).longer_than(patience)):
            findings.add("stalled job", f"{name} had work and no run from {a:.1f} to {b:.1f}")


def _troubles(job, host, faults):
    """A tracked task does without the broker, and most other jobs without the store."""
    needs_both = job.get("keyed") or job.get("relayed")
    harmless = _OF_THE_BROKER if job["what"] == "tracked" else () if needs_both else OF_THE_STORE
    return Spans(
        (fault["t"], fault["until"])
        for fault in faults
        if fault["target"] in (None, host) and fault["job"] in (None, job["job"]) and fault["kind"] not in harmless
    )


def _lease_applies(kill, sent, started):
    """A key or a row that was claimed by a host which then went unseen waits for its lease, as the manual says."""
    return sent <= kill["ended"] and kill["t"] <= started <= kill["ended"] + KEY_LEASE + 2 * PATIENCE


def _waiting(job, runs, by_kind, end):
    """When a confirmed message had yet to start. Timers do not count, since the broker may hold them back."""
    started = {name: run.start for run in reversed(runs) for name in (run.id, run.key)}
    dead = {letter["id"] for letter in by_kind["dead"] if letter["job"] == job}
    last_loss = max((loss["t"] for loss in by_kind["loss"]), default=-math.inf)
    spans, kills = [], [fault for fault in by_kind["fault"] if fault.get("kills")]
    is_tracked = any(entry["job"] == job for entry in by_kind["tracked"])
    for sent in by_kind["sent"]:
        if sent["job"] == job and not sent.get("later"):
            if (name := sent.get("key", sent["id"])) in started:
                is_claimed = is_tracked or "key" in sent
                if not (is_claimed and any(_lease_applies(kill, sent["t"], started[name]) for kill in kills)):
                    spans.append((sent["t"], started[name]))
            elif sent["id"] not in dead and sent.get("began", sent["t"]) > last_loss:
                spans.append((sent["t"], end))
    return Spans(spans)
