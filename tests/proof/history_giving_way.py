"""Judges that a stop, a reload or a turn at the ceiling spends no attempt.

That the work goes on at all is judged with its ending: as a lost task, a wrong ending or a slot that was not rerun.
"""

from collections import defaultdict
from itertools import pairwise

from tests.proof.history_windows import ACK, ACKS_LOST, CONNECTION_LOST, RECONNECT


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
    """A kill just after a run's last line spends an attempt, since nobody knows that the run gave way."""
    causes = windows.death_on_return(before) if before.gave_way else []
    # A loop's successor that has not heard how the run ended waits out the lease, and then takes the run for lost.
    if lease is not None and after.start >= before.start + lease:
        causes += windows.causes(ACKS_LOST - {"restart"}, before, before.last, before.last, after=RECONNECT)
        causes += windows.causes(CONNECTION_LOST, after.host, before.last, before.last + ACK, after=RECONNECT)
    return causes
