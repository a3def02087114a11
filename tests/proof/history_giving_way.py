"""Judges that a stop, a reload or a turn at the ceiling spends no attempt.

That the work goes on at all is judged with its ending: as a lost task, a wrong ending or a slot that was not rerun.
"""

from collections import defaultdict
from itertools import pairwise

from tests.proof.history_windows import ACK, ACKS_LOST, ACTOR_HIT, CONNECTION_LOST, RECONNECT, SUPERVISOR_KILLED

_KILLS_OF_AN_ACTOR = ACTOR_HIT - SUPERVISOR_KILLED


def interruptions(runs, windows):
    """Each run that gave way or was killed by a stop, with the next run of the same work."""
    by_work = defaultdict(list)
    for run in runs:
        by_work[run.job, run.id].append(run)
    return [
        (before, after)
        for same in by_work.values()
        for before, after in pairwise(same)
        if before.gave_way or windows.was_stopped(before)
    ]


def check_giving_way(by_kind, windows, findings):
    leases = {loop["job"]: loop.get("lease", 0) for loop in by_kind["loop"]}
    for before, after in interruptions(findings.runs, windows):
        if (after.attempt or 0) > (before.attempt or 0):
            causes = _unseen_failures(before, after, windows, lease=leases.get(before.job))
            if not findings.excuses.grant("interruption not noted", f"an attempt of {after.job} {after.id}", causes):
                findings.add(
                    "attempt spent", f"{after.job}: {after} is attempt {after.attempt}, after {before} gave way"
                )


def _unseen_failures(before, after, windows, *, lease):
    """A kill just after one run's last line, or just before another's first, spends an attempt and leaves no mark."""
    causes = windows.kills_between(_KILLS_OF_AN_ACTOR, before.job, before.last, after.start)
    if before.gave_way:
        causes += windows.death_on_return(before)
    # A loop's successor that has not heard how the run ended waits out the lease, and then takes the run for lost.
    if lease is not None and after.start >= before.start + lease:
        causes += windows.causes(ACKS_LOST - {"restart"}, before, before.last, before.last, after=RECONNECT)
        causes += windows.causes(CONNECTION_LOST, after.host, before.last, before.last + ACK, after=RECONNECT)
    return causes
