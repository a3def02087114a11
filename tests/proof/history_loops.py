"""Judges the runs of a loop, or of a stored schedule: their times, their order and their gaps."""

import re
from itertools import pairwise

from tests.proof.history_windows import ACK, DIED_ON_RETURN, SUPERVISOR_AWAY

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


def _period(loop):
    """The step of its grid, if it has one. Of cron rules, this knows only those for every few seconds."""
    if (seconds := re.fullmatch(r"\*/(\d+)( \*){5}", loop.get("cron", ""))) and 60 % int(seconds[1]) == 0:
        return int(seconds[1])
    return loop.get("every")


def check_chain(loop, runs, findings):
    period = _period(loop)
    for before, after in pairwise(runs):
        step = after.slot - before.slot
        if step < 0:
            findings.add("fork", f"{after} came after the later slot {before}")
        elif period and abs(step - round(step / period) * period) > _CLOCK_GRAIN:
            findings.add("fork", f"{after} is not on the grid of {before}")
        elif "between" in loop and 0 < step < loop["between"] - _CLOCK_GRAIN:
            findings.add("fork", f"{after} follows {before} too soon")
        findings.longest_gap[loop["job"]] = max(findings.longest_gap.get(loop["job"], 0), after.start - before.last)


def check_slots(runs, echoes, windows, findings):
    """`echoes` are the `stored` entries. Once the broker has a slot's "done", only its loss excuses another run."""
    stored = {(echo["job"], echo["id"]): echo["t"] for echo in reversed(echoes) if "key" not in echo}
    ended = {}
    for run in runs:
        if earlier := ended.get(run.id):
            was_stored = stored.get((run.job, run.id), run.start) < run.start
            options = {} if was_stored else _windows_of(earlier, run, windows)
            if not findings.excuses.grant_any(run.id, options | _records_lost(earlier, run, windows)):
                findings.add("done slot run again", f"{run} repeats {earlier}")
        if run.ended:
            ended[run.id] = run


def _records_lost(first, again, windows):
    """The driver never loses the broker's copy and the runner's on purpose, but a killed broker can lose a queue."""
    is_erased = windows.causes({"erase_state", "erase_host"}, first.host, first.last, again.start)
    return {"records lost": windows.queue_lost(first.job, first.last, again.start) if is_erased else []}


def _windows_of(first, again, windows):
    if again.process == first.process:
        return {}
    unrecorded_until = min(again.start, windows.ack_in_doubt_until(first) or first.last + ACK)
    away = windows.supervisor_gone(first, unrecorded_until)
    if again.host != first.host:
        away += windows.supervisor_mute(first.host, first.last, unrecorded_until, given_up_by=again.start)
    return {DIED_ON_RETURN: windows.death_on_return(first), SUPERVISOR_AWAY: away}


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
