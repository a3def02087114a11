"""Judges limits and debouncing. Runs and sends name their key under the limit as `limit_key`."""

import math
from collections import defaultdict

from tests.proof.history_runs import began
from tests.proof.history_stored_windows import ACTOR_FROZEN, lost_ending_causes
from tests.proof.history_windows import GIL_WAIT

_CLAIMED = 1.0  # how long before its handler's first line a run may have been claimed
_ROUNDING = 1e-6  # the store keeps a Unix time as a float, which is exact only to a quarter of a microsecond


def runs_by_key(limit, by_job):
    """The runs that a limit holds for.

    The entry's `only_in` maps a job to the one release in which it has this limit. With `one_key`, it has no `per=`.
    """
    by_key, only_in = defaultdict(list), limit.get("only_in", {})
    for run in sorted((run for job in limit["jobs"] for run in by_job[job]), key=lambda run: run.start):
        if only_in.get(run.job, run.release) == run.release:
            by_key[None if limit.get("one_key") else run.limit_key].append(run)
    return by_key


def check_limit(limit, by_job, by_kind, findings):
    terms = {start["run"]: start["running"] for start in by_kind["start"] if "running" in start}
    for limit_key, runs in runs_by_key(limit, by_job).items():
        if limit.get("running"):
            _check_running(limit, runs, terms, findings)
        if limit.get("interval"):
            _check_rate(limit, runs, findings)
        if limit.get("ordered"):
            sends = [
                sent for sent in by_kind["sent"] if sent["job"] in limit["jobs"] and sent.get("limit_key") == limit_key
            ]
            _check_order(sends, runs, findings)


def _check_running(limit, runs, terms, findings):
    """Where releases differ, a run says what its own allows. Whichever was claimed last had to count all the others."""
    live = []
    for run in runs:
        live = [*(other for other in live if other.last > run.start), run]
        if len(live) > max(terms.get(each.name, limit["running"]) for each in live):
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


def check_debounce(job, runs, by_kind, windows, findings):
    """A run is of its key's last send, and starts after a pause in the sends, or at the longest wait."""
    sends = [send for send in by_kind["sent"] + by_kind["unsure"] if send["job"] == job["job"]]
    by_id = {send["id"]: send for send in sends if "id" in send}
    first_runs = {run.id: run for run in reversed(runs)}
    over = {run.id for run in runs if run.ended and not lost_ending_causes(run, math.inf, windows)}
    waiting_since = {}  # by key: the sends that were confirmed after this time still wait
    for run in sorted(first_runs.values(), key=lambda run: run.start):
        if not (sent := by_id.get(run.id)):
            continue
        of_its_key = [send for send in sends if send["limit_key"] == sent["limit_key"]]
        since = waiting_since.get(sent["limit_key"], -math.inf)
        first = min((began(send) for send in of_its_key if send["t"] > since), default=began(sent))
        if run.start + _ROUNDING < min(began(sent) + job["debounce"], first + job["longest"]):
            findings.add("not debounced", f"{run.job}: {run} began before its sends had paused")
        freezes = windows.spans(ACTOR_FROZEN, run.host, run.job, after=GIL_WAIT).touching(run.start, run.start)
        claimed = min([run.start, *(start for start, _ in freezes)]) - _CLAIMED
        if newer := [send for send in of_its_key if "id" in send and sent["t"] < began(send) and send["t"] < claimed]:
            findings.add("not debounced", f"{run.job}: {run} began although {newer[-1]['id']} superseded it")
        # A run that did not return, or whose ending was lost, waits again as its key's first send. So `longest` counts
        # from that one.
        waiting_since[sent["limit_key"]] = sent["t"] if run.id in over else math.nextafter(sent["t"], -math.inf)
