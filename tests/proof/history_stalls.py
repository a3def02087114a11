"""Judges whether a job that had work went without a run, while it and at least one host were free of faults."""

import math
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from tests.proof.history_runs import began
from tests.proof.history_spans import Spans
from tests.proof.history_stored_windows import FREEZES, LEASE, OF_THE_STORE
from tests.proof.history_windows import ACK, RECONNECT, SUPERVISOR_KILLED

PATIENCE = 10.0  # twice the wait for a dead host's answer
_ROUND_OF_TURNS = 10.0  # how much longer a job may wait on a host that is at its ceiling. A loop takes no turns
_GIVES_BACK = 10.0  # how long an actor holds a message about which its own supervisor says nothing
_CLAIM = 3.0  # how long after a row is free some actor may claim it
_TAKEOVER = 12.0  # how long the outbox waits for the supervisor that was emptying it
_OF_THE_BROKER = {"kill_broker", "wipe_broker", "partition", "alarm", "purge_timers", "delete_timers"}


class _Hold(NamedTuple):
    """A time in which a host can keep rows that it has claimed from all other hosts."""

    start: float
    end: float
    host: str | None  # None for a time in which no host could claim anything


def check_stalls(by_job, by_kind, findings):
    """A loop always has work. It, a tracked task and a stored schedule are judged if their entry has a `patience`."""
    others = by_kind["loop"] + by_kind["tracked"] + by_kind["schedule"]
    jobs = by_kind["task"] + [job for job in others if "patience" in job]
    if not jobs:
        return
    end = max(entries[-1]["t"] for entries in by_kind.values() if entries)
    hosts = {run.host: run.start for run in reversed(findings.runs)}  # each is known to be up from its first run on
    for job in jobs:
        name, patience, runs = job["job"], job.get("patience", PATIENCE), by_job[job["job"]]
        troubles = {host: _troubles(job, host, by_kind) for host in hosts}
        untroubled = [Spans([(since, end)]) - troubles[host] for host, since in hosts.items()]
        holds = _holds(job, by_kind["fault"], untroubled, end)
        if job["what"] == "loop":
            waiting = Spans([(job["t"], end)])
        elif job["what"] == "schedule":
            name = f"{name} {job['name']}"
            holds = _amid_runs(holds, runs, by_kind["fault"])
            runs = [run for run in runs if run.id.rpartition("@")[0] == job["name"]]
            waiting = _slots_waiting(job, runs, holds, end)
        elif job["what"] == "tracked":
            waiting = _rows_waiting(job, runs, by_kind, holds, end)
        else:
            waiting = _messages_waiting(name, runs, by_kind, troubles, end)
        idle = waiting - Spans((run.start, run.last) for run in runs)
        clear = [spans.longer_than(patience) for spans in untroubled]
        watched = Spans(span for spans in clear for span in spans)
        if job["what"] == "tracked" and _is_limited(name, by_kind):
            watched = (watched - Spans((hold.start, hold.end) for hold in holds)).longer_than(patience)
        findings.watched[name] = sum(b - a for a, b in watched)
        stalls = (
            span
            for host, spans in zip(hosts, clear, strict=True)
            for span in (spans & idle).longer_than(patience + _wait_for_a_turn(job, host, by_kind))
        )
        for a, b in Spans(stalls):
            findings.add("stalled job", f"{name} had work and no run from {a:.1f} to {b:.1f}")


def _wait_for_a_turn(job, host, by_kind):
    takes_turns = job["what"] != "loop" and any(each["host"] == host for each in by_kind["ceiling"])
    return _ROUND_OF_TURNS if takes_turns else 0


def _troubles(job, host, by_kind):
    """Work in the store does without the broker, and most other work without the store. A reload stops no work.

    If the releases have different terms for a job, only some hosts may run it, and the history does not say which.
    """
    if (job.get("keyed") and job["what"] == "task") or job.get("relayed") or job.get("subscriber"):
        harmless = ()
    else:
        harmless = _OF_THE_BROKER if job["what"] in ("tracked", "schedule") else OF_THE_STORE
    faults = [
        (fault["t"], fault["until"])
        for fault in by_kind["fault"]
        if (fault["target"] in (None, host) or job.get("by_release"))
        and fault["job"] in (None, job["job"])
        and fault["kind"] not in {"reload", *harmless}
    ]
    # A schedule starts no run while a user's transaction holds it.
    held = [held for held in by_kind["held"] if (held["job"], held["name"]) == (job["job"], job.get("name"))]
    return Spans(faults + [(each["began"], each["t"]) for each in held])


def _holds(job, faults, untroubled, end):
    """In the order of their starts."""
    nobody_free = Spans([(-math.inf, end)]) - Spans(span for spans in untroubled for span in spans)
    holds = [_Hold(start, stop, None) for start, stop in nobody_free]
    for fault in faults:
        if fault["target"] is None or fault["job"] not in (None, job["job"]):
            continue
        if _leaves_rows_to_their_lease(fault, faults):
            holds.append(_Hold(fault["t"], _lease_watched_from(fault, faults) + LEASE, fault["target"]))
        elif fault["kind"] in FREEZES:
            holds.append(_Hold(fault["t"], fault["ended"] + RECONNECT, fault["target"]))
        elif fault["kind"] in SUPERVISOR_KILLED | OF_THE_STORE | {"restart"}:
            holds.append(_Hold(fault["t"], fault["until"], fault["target"]))
    return sorted(holds, key=lambda hold: hold.start)


def _amid_runs(holds, runs, faults):
    """A job with schedules is always busy. If it was running nothing just before a fault, no host was claiming rows.

    But while the store is away, a host still has the rows that it had then.
    """
    outages = [(fault["t"], fault["ended"] + _CLAIM) for fault in faults if fault["kind"] in OF_THE_STORE]
    busy = Spans([*((run.start, run.last + _CLAIM) for run in runs), *outages])
    return [hold for hold in holds if hold.host is None or busy.touching(hold.start, hold.start)]


def _leaves_rows_to_their_lease(fault, faults):
    """The next supervisor frees the rows of a dead one's actors, but only if the state folder lists those.

    A supervisor whose folder has been erased has no such list for the rest of its life.
    """
    if fault["kind"] not in ("kill_supervisor", "restart"):
        return fault["kind"] == "erase_host"
    earlier = [each for each in faults if each["target"] == fault["target"] and each["t"] < fault["t"]]
    born = max((each["t"] for each in earlier if each["kind"] in SUPERVISOR_KILLED | {"restart"}), default=-math.inf)
    return any(
        (each["kind"] == "erase_state" and each["t"] >= born)
        or (each["kind"] in ("erase_state", "fill_state") and fault["t"] <= each["until"])
        for each in earlier
    )


def _lease_watched_from(loss, faults):
    """Supervisors time a lease from when they have seen its last renewal, which takes a store that answers."""
    outages = [
        (fault["t"], fault["until"]) for fault in faults if fault["kind"] in OF_THE_STORE and fault["target"] is None
    ]
    return max([loss["until"], *(end for start, end in outages if start <= loss["until"])])


def _free_from(due, holds, *, since, last_host):
    """When a row that fell due is surely free. It can have been claimed from `since` on, and run on `last_host`."""
    for hold in holds:
        can_have_it = hold.host in (None, last_host) or hold.start >= since - ACK
        if can_have_it and hold.start <= due + _CLAIM:
            due = max(due, hold.end)
    return due


def _slots_waiting(schedule, runs, holds, end):
    """A schedule has work one period after each run."""
    period = schedule.get("every") or schedule.get("between") or schedule.get("period", 0)
    befores = [(schedule["t"], None), *((run.last, run.host) for run in runs)]
    starts = [*(run.start for run in runs), end]
    return Spans(
        (_free_from(since + period, holds, since=since, last_host=host), start)
        for (since, host), start in zip(befores, starts, strict=True)
        if start - since > schedule["patience"]
    )


def _rows_waiting(job, runs, by_kind, holds, end):
    """When a tracked run that might start had yet to, for the first time or again."""
    name = job["job"]
    runs_of = defaultdict(list)
    for run in runs:
        runs_of[run.id].append(run)
    ended = {final["id"]: final["ended"] for final in by_kind["final"] if final["job"] == name and final.get("ended")}
    ended = {letter["id"]: -math.inf for letter in by_kind["dead"] if letter["job"] == name} | ended
    parts_ended = {final["id"]: final.get("ended") or math.inf for final in by_kind["final"]}
    last_loss = _last_loss(by_kind) if job.get("subscriber") else -math.inf
    waits = []  # from when, until when, and the host of the run before
    for sent in by_kind["sent"]:
        if sent["job"] == name and (runs_of[sent["id"]] or began(sent) > last_loss):
            due = max([sent["t"] + sent.get("later", 0), *(parts_ended.get(id, end) for id in sent.get("after", ()))])
            started = runs_of[sent["id"]][0].start if runs_of[sent["id"]] else ended.get(sent["id"], end)
            waits.append((due + job.get("longest", 0), started, None))
    held = {held["name"] for held in by_kind["held"] if held["job"] == name}  # which are judged as schedules alone
    for same in (same for id, same in runs_of.items() if id.rpartition("@")[0] not in held):
        waits += [(before.last, after.start, before.host) for before, after in pairwise(same) if not before.ended]
    waits = [(since, until, host) for since, until, host in waits if until - since > job["patience"]]
    if _is_limited(name, by_kind):  # any run that is held keeps others waiting too
        return Spans((since, until) for since, until, _ in waits) - Spans((hold.start, hold.end) for hold in holds)
    return Spans((_free_from(since, holds, since=since, last_host=host), until) for since, until, host in waits)


def _is_limited(job, by_kind):
    return any(job in limit["jobs"] for limit in by_kind["limit"])


def _last_loss(by_kind):
    return max((loss["t"] for loss in by_kind["loss"]), default=-math.inf)


def _lease_applies(kill, sent, started):
    """A key that was claimed by a host which then went unseen waits for its lease, as the manual says."""
    return sent <= kill["ended"] and kill["t"] <= started <= kill["ended"] + LEASE + 2 * PATIENCE


def _held_amid_trouble(deliveries, troubles):
    """When a message was with a host that had a fault."""
    ends = [*(each["t"] for each in deliveries[1:]), math.inf]
    return Spans(
        span
        for each, end in zip(deliveries, ends, strict=True)
        for span in Spans([(each["t"], min(end, each["t"] + _GIVES_BACK))]) & troubles.get(each["host"], Spans())
    )


def _outbox_takeovers(faults):
    """When the outbox can have waited for a supervisor that could no longer reach the store."""
    kinds = SUPERVISOR_KILLED | {"freeze_supervisor", "freeze_host", "store_outage"}
    return Spans((fault["t"], fault["t"] + _TAKEOVER) for fault in faults if fault["kind"] in kinds and fault["target"])


def _messages_waiting(job, runs, by_kind, troubles, end):
    """When a confirmed message had yet to start. Timers do not count, since the broker may hold them back."""
    started = {name: run.start for run in reversed(runs) for name in (run.id, run.key)}
    dead = {letter["id"] for letter in by_kind["dead"] if letter["job"] == job}
    last_loss = _last_loss(by_kind)
    spans, kills = [], [fault for fault in by_kind["fault"] if fault.get("kills")]
    deliveries = defaultdict(list)
    for delivery in by_kind["delivered"]:
        if delivery["job"] == job:
            deliveries[delivery["id"]].append(delivery)
    relayed = {each["id"]: each["t"] for each in by_kind["relaying"] if each["job"] == job}
    takeovers = _outbox_takeovers(by_kind["fault"])
    for sent in by_kind["sent"]:
        if sent["job"] == job and not sent.get("later"):
            waits = []
            if (name := sent.get("key", sent["id"])) in started:
                if not ("key" in sent and any(_lease_applies(kill, sent["t"], started[name]) for kill in kills)):
                    waits = [(sent["t"], started[name])]
            elif sent["id"] not in dead and began(sent) > last_loss:
                waits = [(sent["t"], min(end, sent["t"] + sent.get("expires", math.inf)))]
            if sent["id"] in relayed:
                waits = Spans(waits) - (Spans([(-math.inf, relayed[sent["id"]])]) & takeovers)
            again = deliveries.get(sent["id"])
            spans += Spans(waits) - _held_amid_trouble(again, troubles) if again else waits
    return Spans(spans)
