"""Chooses which jobs the live view's table shows when they do not all fit, so that trouble stays in sight."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from actors.protocol.actor_messages import State
from actors.protocol.fleet_messages import JobStatus
from supervisor.fleet import health

_FAILURE_MATTERS_FOR = 600.0


class Standing(IntEnum):
    """How much a job needs an operator's eye, most first."""

    UNHEALTHY = 0
    TROUBLED = 1  # it has failed lately, has gone a slot without a success, or is paused or stopped
    WELL = 2
    ASLEEP = 3


def standing(job: JobStatus, now: float) -> Standing:
    """`now` is the wall clock's time."""
    is_starting = job.state in (State.STARTING, State.CONNECTING, State.STANDBY)  # another host may be running it
    if job.problem or (health.problem_of(job) and not is_starting):
        return Standing.UNHEALTHY
    has_failed = job.streak or (job.last_failure and now < job.last_failure + _FAILURE_MATTERS_FOR)
    if has_failed or is_behind(job, now) or job.state in (State.PAUSED, State.PAUSING, State.STOPPED):
        return Standing.TROUBLED
    return Standing.ASLEEP if job.state == State.ASLEEP else Standing.WELL


def is_behind(job: JobStatus, now: float) -> bool:
    """Whether a loop has gone a whole slot without a success."""
    return job.success_due is not None and now > job.success_due + health.OVERDUE


def ordered(jobs: Sequence[JobStatus], room: int, now: float) -> list[JobStatus]:
    """The jobs as they were declared if they fit in `room` rows, and otherwise by their standing."""
    return list(jobs) if len(jobs) <= room else sorted(jobs, key=lambda job: standing(job, now))


class Window(NamedTuple):
    jobs: list[JobStatus]
    above: int  # how many are scrolled out of sight
    below: int


def window(jobs: Sequence[JobStatus], selected: str, room: int, now: float) -> Window:
    """The part of the `ordered` jobs to show.

    Those in trouble keep up to half of the rows. The rest scroll, with the selected job in their middle.
    """
    fixed = min(room // 2, sum(standing(job, now) < Standing.WELL for job in jobs))
    rest = jobs[fixed:]
    rows = room - fixed
    index = next((index for index, job in enumerate(rest) if job.name == selected), 0)
    above = max(0, min(index - rows // 2, len(rest) - rows))
    return Window([*jobs[:fixed], *rest[above : above + rows]], above, max(0, len(rest) - above - rows))
