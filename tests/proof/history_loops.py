"""Judges the runs of a loop, or of a stored schedule: their times, their order and their gaps."""

from itertools import pairwise

_CLOCK_GRAIN = 0.002
_STEPPING = 0.1


def check_overlaps(runs, kind, findings):
    latest = None
    for run in runs:
        if latest and run.start < latest.last:
            findings.add(kind, f"{run} began during {latest}")
        latest = run if not latest or run.last > latest.last else latest


def check_early(runs, faults, findings):
    """A clock that is stepped between the decision to start and the handler's first line says nothing of either."""
    steps = [(f["target"], at) for f in faults if f.get("kind") == "step_clock" for at in (f["t"], f["ended"])]
    for run in runs:
        if run.wall < run.due - _CLOCK_GRAIN and not any(
            host == run.host and abs(run.start - at) < _STEPPING for host, at in steps
        ):
            findings.add("early start", f"{run} began {run.due - run.wall:.3f} s before its slot")


def check_chain(loop, runs, findings):
    for before, after in pairwise(runs):
        step = after.slot - before.slot
        if step < 0:
            findings.add("fork", f"{after} came after the later slot {before}")
        elif "every" in loop and abs(step - round(step / loop["every"]) * loop["every"]) > _CLOCK_GRAIN:
            findings.add("fork", f"{after} is not on the grid of {before}")
        elif "between" in loop and 0 < step < loop["between"] - _CLOCK_GRAIN:
            findings.add("fork", f"{after} follows {before} too soon")
        findings.longest_gap[loop["job"]] = max(findings.longest_gap.get(loop["job"], 0), after.start - before.last)


def check_interrupted(runs, findings):
    ended = {run.id for run in runs if run.ended}
    for before, after in pairwise(runs):
        if after.slot > before.slot and before.id not in ended:
            findings.add("interrupted slot not rerun", f"{before} never ended, and {after} followed")


def check_alive(loop, runs, calms, findings):
    """A `calm` entry ends a time without faults, long enough for every loop to have come round."""
    for calm in calms:
        if not any(calm["since"] <= run.last and run.start <= calm["t"] for run in runs):
            findings.add("lost loop", f"{loop['job']} did not run from {calm['since']:.1f} to {calm['t']:.1f}")
