"""Judges work whose truth is in the store: sends in a transaction, effects under `once`, tracked runs and joins."""

import math
from collections import Counter, defaultdict
from itertools import pairwise

from tests.proof.history_loops import check_alive, check_chain, check_early, check_interrupted, check_overlaps
from tests.proof.history_runs import began
from tests.proof.history_stored_windows import ENDING_NOT_STORED, ending_not_stored
from tests.proof.history_windows import DIED_ON_RETURN


def check(by_job, by_kind, windows, findings):
    check_transactions(by_job, by_kind, findings)
    check_effects(by_job, by_kind, findings)
    check_losses(by_job, by_kind, findings)
    check_joins(by_kind, findings)
    for tracked in by_kind["tracked"]:
        check_repeats(tracked, by_job[tracked["job"]], windows, findings)
    for limit in by_kind["limit"]:
        check_limit(limit, by_job, by_kind, findings)
    for schedule in by_kind["schedule"]:
        # Its runs' `wall` is the store's clock, so no step of a host's clock excuses an early start.
        runs = [run for run in by_job[schedule["job"]] if run.id.rpartition("@")[0] == schedule["name"]]
        loop = schedule | {"job": f"{schedule['job']} {schedule['name']}"}
        check_overlaps(runs, "overlap", findings)
        check_early(runs, [], findings)
        check_chain(loop, runs, findings)
        check_interrupted(runs, findings)
        check_alive(loop, runs, by_kind["calm"], findings)


def check_losses(by_job, by_kind, findings):
    """The broker holds no tracked run, so no loss of its data excuses one."""
    for job in {entry["job"] for entry in by_kind["tracked"]}:
        done = {run.id for run in by_job[job] if run.ended}
        done |= {letter["id"] for letter in by_kind["dead"] if letter["job"] == job}
        for sent in by_kind["sent"]:
            if sent["job"] == job and sent["id"] not in done:
                findings.add("lost task", f"{job} {sent['id']}, confirmed at {sent['t']:.3f}")


def sends_that_committed(by_kind):
    """Those that their producer did not live to confirm. Only the database knows of them."""
    confirmed = {(sent["job"], sent["id"]) for sent in by_kind["sent"]}
    unconfirmed = {(row["job"], row["id"]) for row in by_kind["committed"]} - confirmed
    return [
        offer | {"what": "sent", "unconfirmed": True}
        for offer in by_kind["offered"]
        if (offer["job"], offer["id"]) in unconfirmed
    ]


def check_transactions(by_job, by_kind, findings):
    """For jobs that are sent only in transactions. An `offered` entry comes just before the commit, if there is one."""
    committed = {(sent["job"], sent["id"]) for sent in by_kind["sent"]}
    offered = {(offer["job"], offer["id"]): offer["t"] for offer in by_kind["offered"]}
    for job in {job for job, _ in offered}:
        for run in by_job[job]:
            if (job, run.id) not in committed:
                findings.add("uncommitted send ran", f"{job}: {run}")
            elif run.start < offered.get((job, run.id), math.inf):
                findings.add("run before its commit", f"{job}: {run}")


def check_effects(by_job, by_kind, findings):
    effects = Counter((effect["job"], effect["id"]) for effect in by_kind["effect"])
    for (job, id), count in effects.items():
        if count > 1:
            findings.add("repeated effect", f"{job} {id} had its effect {count} times")
    for job in {entry["job"] for entry in by_kind["task"] + by_kind["tracked"] if entry.get("once")}:
        for id in {run.id for run in by_job[job] if run.ended and not effects[job, run.id]}:
            findings.add("lost effect", f"{job} {id} returned, and had no effect")


def check_repeats(tracked, runs, windows, findings):
    """No fault excuses two runs of one row at once."""
    by_id = defaultdict(list)
    for run in runs:
        by_id[run.id].append(run)
    for same in by_id.values():
        for before, after in pairwise(same):
            if after.start < before.last:
                findings.add("task run twice at once", f"{after.job}: {after} after {before}")
            elif before.ended and not findings.excuses.grant_any(
                f"{after.job} {after.id}",
                {
                    DIED_ON_RETURN: windows.death_on_return(before),
                    ENDING_NOT_STORED: ending_not_stored(before, after, windows, has_result=tracked.get("result")),
                },
            ):
                findings.add("returned task run again", f"{after.job}: {after} after {before}")


def check_joins(by_kind, findings):
    """A run that waits starts only after the last run of each that it waits for, and only if that one returned."""
    first, last = {run.id: run for run in reversed(findings.runs)}, {run.id: run for run in findings.runs}
    for sent in by_kind["sent"]:
        if waiter := first.get(sent["id"]):
            for id in sent.get("after", ()):
                if not (id in last and last[id].ended and last[id].last <= waiter.start):
                    findings.add("early join", f"{waiter} began before {id} had succeeded")


def check_limit(limit, by_job, by_kind, findings):
    """Runs and sends name their `lane`, which is their key under the limit."""
    lanes = defaultdict(list)
    for run in sorted((run for job in limit["jobs"] for run in by_job[job]), key=lambda run: run.start):
        lanes[run.lane].append(run)
    for lane, runs in lanes.items():
        if limit.get("running"):
            _check_running(limit, runs, findings)
        if limit.get("interval"):
            _check_rate(limit, runs, findings)
        if limit.get("ordered"):
            sends = [sent for sent in by_kind["sent"] if sent["job"] in limit["jobs"] and sent.get("lane") == lane]
            _check_order(sends, runs, findings)


def _check_running(limit, runs, findings):
    live = []
    for run in runs:
        live = [*(other for other in live if other.last > run.start), run]
        if len(live) > limit["running"]:
            findings.add("limit exceeded", f"{limit['name']}: {run} began beside {len(live) - 1} others")


def _check_rate(limit, runs, findings):
    """A handler can begin later than it was let in, so each of the fleet's `workers` may add one to any span."""
    interval, most = limit["interval"], limit.get("burst", 1) + limit["workers"]
    paid_until = -math.inf
    for run in runs:
        paid_until = max(paid_until, run.start) + interval
        if (ahead := (paid_until - run.start) / interval) > most + 1e-6:
            findings.add("rate exceeded", f"{limit['name']}: {run} was {ahead:.1f} starts ahead of the rate")


def _check_order(sends, runs, findings):
    """One send is before another if it was confirmed before the other began."""
    sends, latest = {sent["id"]: sent for sent in sends}, None
    for run in runs:
        if sent := sends.get(run.id):
            if latest and not sent.get("unconfirmed") and sent["t"] < began(latest):
                findings.add("out of order", f"{run.job}: {run} came after {latest['id']}, which was sent later")
            latest = sent if not latest or began(sent) > began(latest) else latest
