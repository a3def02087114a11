"""Says what to do about each problem that `status` reports, and puts the jobs that have one first."""

from typing import NamedTuple

from actors.protocol.actor_messages import State
from supervisor.fleet.health import FleetJob, Status, matches

_BY_STATE = {
    State.CRASHING: "Its actor keeps dying. Mend the cause and deploy: it is restarted until then.",
    State.RESTARTING: "Its actor has died, and is restarted by itself. Its page shows why.",
    State.NO_ACTOR: "No supervisor runs it. Start one that has it, or check their `--only`.",
    State.HELD: "It goes on by itself once the broker and the store answer. `doctor` tries both.",
}
_FAILING = "Its page shows each failure with its traceback. Mend the cause, and then trigger it."


class Problem(NamedTuple):
    job: FleetJob | None
    text: str
    advice: str


def problems(status: Status) -> list[Problem]:
    found = []
    for text in status.problems:
        job = next((job for job in status.jobs if text.startswith(f"{job.name}: ")), None)
        if job:
            advice = _BY_STATE.get(job.state) or (_FAILING if job.streak and job.kind == "loop" else "")
            found.append(Problem(job, text.removeprefix(f"{job.name}: "), advice))
        else:
            found.append(Problem(None, text, "" if status.hosts else _without_hosts(status)))
    return found


def _without_hosts(status: Status) -> str:
    if any(job.state == State.UNKNOWN for job in status.jobs):
        return "Start the broker, or check AMQP_URL. Jobs go on by themselves, and what is in the store is still shown."
    return "Start one with `python -m supervisor APP`. Work that is sent meanwhile waits for it."


def in_order(status: Status, sort: str | None, search: str) -> list[FleetJob]:
    """The jobs that match the search: those with a problem, then those that are paused or stopped, and then the rest.

    If `sort` is "rate" or "backlog", they come by that figure instead, from the largest.
    """
    jobs = [job for job in status.jobs if matches(job, search)]
    if sort in ("rate", "backlog"):
        return sorted(jobs, key=lambda job: (-(getattr(job, sort) or 0), job.name))
    troubled = {problem.job.name for problem in problems(status) if problem.job}
    is_off = (State.PAUSED, State.PAUSING, State.STOPPED)
    return sorted(jobs, key=lambda job: (job.name not in troubled, job.state not in is_off, job.name))
