"""Judges work whose truth is in the store: sends in a transaction, effects under `once`, tracked runs and joins."""

import math
from collections import Counter, defaultdict
from itertools import pairwise

from tests.proof.history_limits import check_debounce, check_limit
from tests.proof.history_loops import check_alive, check_chain, check_early, check_interrupted, check_overlaps
from tests.proof.history_outcomes import check_bad_schedules, check_outcomes
from tests.proof.history_stored_windows import ENDING_NOT_STORED, lost_ending_causes
from tests.proof.history_windows import DIED_ON_RETURN


def check(by_job, by_kind, windows, findings):
    check_transactions(by_job, by_kind, findings)
    check_effects(by_job, by_kind, findings)
    check_outcomes(by_job, by_kind, windows, findings)
    check_joins(by_kind, findings)
    check_bad_schedules(by_kind, findings)
    for tracked in by_kind["tracked"]:
        check_repeats(tracked, by_job[tracked["job"]], by_kind["seen ended"], windows, findings)
        if "attempts" in tracked:
            check_attempts(tracked, by_job[tracked["job"]], windows, findings)
        if "debounce" in tracked:
            check_debounce(tracked, by_job[tracked["job"]], by_kind, windows, findings)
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


def check_repeats(tracked, runs, seen_ended, windows, findings):
    """No fault excuses two runs of one row at once, nor a run after the store had its ending."""
    stored = {seen["id"]: seen["ended"] for seen in reversed(seen_ended) if seen["job"] == tracked["job"]}
    by_id = defaultdict(list)
    for run in runs:
        by_id[run.id].append(run)
    for same in by_id.values():
        for before, after in pairwise(same):
            if after.start < before.last:
                findings.add("task run twice at once", f"{after.job}: {after} after {before}")
            elif before.ended:
                causes = {
                    DIED_ON_RETURN: windows.death_on_return(before),
                    ENDING_NOT_STORED: lost_ending_causes(before, after.start, windows),
                }
                was_stored = stored.get(after.id, math.inf) < after.start
                if was_stored or not findings.excuses.grant_any(f"{after.job} {after.id}", causes):
                    findings.add("returned task run again", f"{after.job}: {after} after {before}")


def check_attempts(tracked, runs, windows, findings):
    """An attempt that has raised is made again only if the store can have missed its ending."""
    by_id = defaultdict(list)
    for run in runs:
        by_id[run.id].append(run)
    for same in by_id.values():
        for before, after in pairwise(same):
            if after.attempt is None or before.ended:
                continue
            work = f"{after.job} {after.id}"
            if after.attempt > tracked["attempts"]:
                findings.add("more runs than attempts", f"{work} made attempt {after.attempt} of {tracked['attempts']}")
            elif before.raised and before.failure and after.attempt <= before.attempt:
                causes = {
                    DIED_ON_RETURN: windows.death_on_return(before),
                    ENDING_NOT_STORED: lost_ending_causes(before, after.start, windows),
                }
                if not findings.excuses.grant_any(f"the attempts of {work}", causes):
                    findings.add(
                        "more runs than attempts", f"{work} made attempt {after.attempt} again after it failed"
                    )


def check_joins(by_kind, findings):
    """A run that waits starts only after the last run of each that it waits for, and only if that one returned."""
    first, last = {run.id: run for run in reversed(findings.runs)}, {run.id: run for run in findings.runs}
    for sent in by_kind["sent"]:
        if waiter := first.get(sent["id"]):
            for id in sent.get("after", ()):
                if not (id in last and last[id].ended and last[id].last <= waiter.start):
                    findings.add("early join", f"{waiter} began before {id} had succeeded")
