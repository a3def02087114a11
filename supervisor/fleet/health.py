"""The whole fleet's status, from each supervisor's report."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from actors.durations import show
from actors.protocol.actor_messages import State
from actors.protocol.fleet_messages import HostReport, JobStatus, PastError, Peer, StoreCounts, Waiting
from actors.protocol.specs import JobSpec

OVERDUE = 5.0
FAILED_SLOTS = 2
KILLED_AT_STOPS = 2
STUCK_IN_OUTBOX = 60.0
_SUMMED = (
    "actors", "runs", "failures", "retries", "dead", "duplicates", "expired", "dropped_slots", "rescued", "restarts",
    "reseeds", "set_aside", "rate", "cpu", "memory", "running", "retired_for_memory",
)  # fmt: skip
_GREATEST = ("last_success", "last_failure", "gave_up", "success_due", "run_age")


class FleetJob(JobStatus, kw_only=True):
    """One job's status over all hosts. Each host's counts begin at its supervisor's start."""

    runner: str | None = None  # the host that runs the loop or the spare line
    hosts: list[str] = msgspec.field(default_factory=list)


class Host(msgspec.Struct):
    host: str
    pid: int | None
    silent_for: float | None
    problem: str = ""
    jobs: list[JobStatus] = []
    store_errors: list[PastError] = []  # the latest errors, even if the store works again


class Leftover(msgspec.Struct):
    queue: str
    messages: int
    is_a_loops: bool = False  # whether it was a loop's queue, which holds only a record and timers, and no work


class Status(msgspec.Struct, kw_only=True):
    app: str
    healthy: bool
    problems: list[str]
    jobs: list[FleetJob]
    hosts: list[Host]
    dead_letters: int | None = None
    outbox: int | None = None  # the number of messages in the outbox, if the app has a store
    timers: int | None = None  # in the broker: retries, sends for later, and loops' next runs
    leftovers: list[Leftover] = []


def combine(app: str, specs: Sequence[JobSpec], reports: Sequence[HostReport], trouble: str = "") -> Status:
    """Merges the hosts' reports, and lists the problems that they show. The caller counts the queues afterwards.

    `trouble` says why the broker could not be asked, if so.
    """
    by_job: dict[str, list[tuple[HostReport, JobStatus]]] = {spec.name: [] for spec in specs}
    for report in reports:
        for job in report.jobs:
            by_job.setdefault(job.name, []).append((report, job))
    named = {spec.name: spec for spec in specs}
    jobs = [
        _merge(entries) if entries else _absent(named[name], State.UNKNOWN if trouble else State.NO_ACTOR)
        for name, entries in by_job.items()
    ]
    if trouble or not reports:
        problems = [trouble or "no supervisor is running"]
    else:
        problems = [f"{job.name}: {problem}" for job in jobs if (problem := problem_of(job))]
        problems += dict.fromkeys(warning for report in reports for warning in report.warnings)
    outbox = max((report.store_counts.outbox for report in reports if report.store_counts), default=None)
    return Status(app=app, healthy=not problems, problems=problems, jobs=jobs, hosts=_hosts(reports), outbox=outbox)


def of_job(spec: JobSpec, reports: Sequence[HostReport]) -> FleetJob:
    """One job's status over all hosts."""
    entries = [(report, job) for report in reports for job in report.jobs if job.name == spec.name]
    return _merge(entries) if entries else _absent(spec, State.NO_ACTOR)


def add_leftovers(status: Status, leftovers: list[Leftover]) -> None:
    status.leftovers = leftovers
    for each in leftovers:
        if each.messages and not each.is_a_loops:
            status.healthy = False
            status.problems.append(f"work waits in {each.queue}, which no job reads. Bring its job back, or `clear` it")


def _absent(spec: JobSpec, state: State) -> FleetJob:
    """Builds the status of a job that no host reports."""
    return FleetJob(name=spec.name, kind=spec.kind, state=state, is_built_in=spec.is_built_in, schedule=spec.schedule)


def _merge(entries: list[tuple[HostReport, JobStatus]]) -> FleetJob:
    """Sums one job's counts over the hosts. Its state comes from one host, preferably where it is active or running."""
    report, lead = max(
        entries, key=lambda e: (e[1].active, e[1].state == State.RUNNING, e[1].actors, e[1].on_demand, not e[1].problem)
    )
    fields: dict[str, Any] = msgspec.structs.asdict(lead) | {
        name: sum(getattr(job, name) for _, job in entries) for name in _SUMMED
    }
    for name in _GREATEST:
        fields[name] = max((value for _, job in entries if (value := getattr(job, name)) is not None), default=None)
    fields["error"] = lead.error or next((job.error for _, job in entries if job.error), "")
    fields["progress"] = next((job.progress for _, job in entries if job.progress), "")
    fields["problem"] = lead.problem or next((f"on {r.host}: {j.problem}" for r, j in entries if j.problem), "")
    return FleetJob(**fields, runner=report.host if lead.active else None, hosts=[r.host for r, _ in entries])


def problem_of(job: JobStatus) -> str:
    """Why the job makes the fleet unhealthy, or "" if it does not."""
    if job.problem:
        return job.problem
    if not (job.actors or job.on_demand):
        return "it has no live, subscribed actor"
    if job.kind == "loop" and job.state == State.STANDBY:
        return "no actor is active for it; a silent host may still hold its queue"
    if job.state in (State.WAITING, State.RETRYING) and job.next_run is not None and job.next_run < -OVERDUE:
        return f"it is overdue by {show(-job.next_run)}"
    if (waiting := job.waiting) and job.state not in (State.PAUSED, State.PAUSING):
        if waiting.late > OVERDUE:
            return f"its schedules run {show(waiting.late)} late. Give it more concurrency= or processes="
        if waiting.starved > OVERDUE:
            return (
                f"a schedule has waited {show(waiting.starved)} for the limit{f' {job.limit}' * bool(job.limit)}, and"
                " has missed a slot. Raise the limit, or schedule less"
            )
        if waiting.failing > waiting.schedules / 2:  # fewer are more likely the trouble of single customers
            return f"the last slot failed for {waiting.failing:,} of its schedules. See `schedules list`"
    if job.kind == "dead hook" and job.gave_up and job.gave_up > (job.last_success or 0):
        return f"it has failed for good, so a dead letter went unreported: {job.error}"
    if job.streak >= FAILED_SLOTS and job.state not in (State.PAUSED, State.STOPPED):
        return f"its last {job.streak} slots have failed: {job.error}"
    return ""


def is_unused(job: JobStatus) -> bool:
    """Whether this is a built-in job with nothing to show, which the tables of jobs therefore leave out."""
    has_work = job.runs or job.running or job.backlog or job.waiting not in (None, Waiting())
    return job.is_built_in and not (has_work or job.problem or job.state in (State.PAUSED, State.PAUSING))


def matches(job: JobStatus, search: str) -> bool:
    """Whether each word of a search is in the job's name, kind or state. With no words, all but unused jobs match."""
    if not (words := search.lower().split()):
        return not is_unused(job)
    text = f"{job.name} {job.kind} {job.state}".lower()
    return all(word in text for word in words)


def store_warnings(counts: StoreCounts, jobs: Sequence[JobSpec]) -> list[str]:
    """Warns of work in the store that nothing will run. `jobs` are all of the app's, whichever this host runs."""
    readers = {name for job in jobs if job.is_tracked or job.handler for name in (job.name, job.handler)}
    names = {job.name for job in jobs}
    warnings = [_without_task(name, counts.jobs[name], name in names) for name in sorted(counts.jobs.keys() - readers)]
    warnings += [
        f"{job.name} has stored schedules, and a debounced task can have none. They run, but cannot be changed. Remove"
        " them with `schedules remove`, or take the debounce away"
        for job in jobs
        if job.is_debounced and counts.jobs.get(job.name, Waiting()).schedules
    ]
    if counts.outbox_age > STUCK_IN_OUTBOX:
        warnings.append("messages are stuck in the outbox. The log says why")
    return warnings


def _without_task(job: str, waiting: Waiting, is_a_job: bool) -> str:
    runs = waiting.due + waiting.limited + waiting.later  # this includes schedules whose slots are due
    what = "runs or schedules" if waiting.schedules else f"{runs:,} waiting run{'s' * (runs != 1)}"
    command = f"runs move {job}" if is_a_job else f"runs move {job} NEW_NAME"
    return (
        f"the store has {what} of {job}, which is no tracked task now. Bring it back, pass them on with `{command}`,"
        " or remove them"
    )


def killed_at_stops(runs: Iterable[tuple[str, str, int]]) -> list[str]:
    """Warns of runs that supervisors' stops keep killing, at most once for each job.

    Each item of `runs` is a job's name, a run's id, and how often a stop has killed that run.
    """
    worst = {job: (id, times) for job, id, times in sorted(runs, key=lambda run: run[2]) if times >= KILLED_AT_STOPS}
    return [
        f"{job}: its run {id} has been killed at {times} stops, and starts again each time. Raise --grace, or have it"
        " save its progress and call current().checkpoint()"
        for job, (id, times) in sorted(worst.items())
    ]


def letters_in_stores(reports: Sequence[HostReport]) -> int:
    by_store = {
        each.letter_store.id: each.store_counts.letters for each in reports if each.letter_store and each.store_counts
    }
    return sum(by_store.values())


def silent_peers(reports: Sequence[HostReport]) -> list[Peer]:
    """The supervisors that these reports know of, and that have sent none themselves."""
    answered = {report.id for report in reports}
    return list({peer.id: peer for report in reports for peer in report.peers if peer.id not in answered}.values())


def _hosts(reports: Sequence[HostReport]) -> list[Host]:
    return [
        Host(report.host, report.pid, None, report.problem, report.jobs, report.store_errors) for report in reports
    ] + [Host(peer.host, None, round(peer.silent_for, 1)) for peer in silent_peers(reports)]
