"""What this host's jobs have done, and how each is doing now."""

from collections import defaultdict, deque
from collections.abc import Mapping

from msgspec import Struct, field

from actors.loops.record import Record
from actors.protocol.actor_messages import JobState, LogEntry
from actors.protocol.counters import Counters
from actors.protocol.fleet_messages import JobStatus
from actors.protocol.specs import JobSpec
from actors.protocol.states import State
from supervisor.processes.actor_process import ActorProcess
from supervisor.processes.pool import ActorPool

_RATE_WINDOW = 5.0
_NOT_SUBSCRIBED = (State.CONNECTING, State.HELD)


class JobStats(Struct):
    counters: Counters = field(default_factory=Counters)
    restarts: int = 0
    reseeds: int = 0
    error: str = ""
    traceback: str = ""
    recent: deque[tuple[str, float]] = field(default_factory=lambda: deque(maxlen=20))
    finished: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=1000))
    # The latest job state from a loop's active actor on any host, and when it came.
    active: tuple[JobState, float] | None = None


class HostStats:
    def __init__(self) -> None:
        self.by_job = defaultdict[str, JobStats](JobStats)

    def add(self, job: str, counters: Counters, now: float) -> None:
        job_stats = self.by_job[job]
        job_stats.counters.add(counters)
        if counters.last:
            job_stats.recent.append((counters.last, counters.duration or 0))
            job_stats.finished.append((now, _runs(counters)))

    def note(self, entry: LogEntry) -> None:
        if entry.kind in ("retried", "dead", "failed", "crashed"):
            job_stats = self.by_job[entry.job]
            job_stats.error, job_stats.traceback = entry.text, entry.traceback

    def statuses(
        self,
        pool: ActorPool,
        old: list[ActorProcess],
        now: float,
        records: Mapping[str, Record],
        backlogs: Mapping[str, int],
    ) -> list[JobStatus]:
        """`old` are the actors that ran this pool's jobs before a reload, and may still be finishing runs."""
        actors = [*old, *pool.actors]
        running = {actor.jobs[run.job].name for actor in actors for run in actor.runs.running()}
        found = []
        for job in pool.jobs:
            status = self._counts(job, now)
            status.backlog = backlogs.get(job.queue or "")
            status.cpu = round(sum(actor.cpu for actor in actors), 1)
            status.memory = sum(actor.memory for actor in actors)
            self._add_state(
                status, pool, [actor.job_states[job.name] for actor in pool.serving if job.name in actor.job_states]
            )
            if job.name in running and status.state != State.CRASHING:
                status.state = State.PAUSING if status.state == State.PAUSED else State.RUNNING
                status.active |= job.kind == "loop"
            if job.kind == "loop":
                self._add_record(status, records.get(job.name, Record()), now)
            found.append(status)
        return found

    def _counts(self, job: JobSpec, now: float) -> JobStatus:
        job_stats = self.by_job[job.name]
        counters, counts = job_stats.counters, defaultdict(int, job_stats.counters.counts)
        while job_stats.finished and job_stats.finished[0][0] < now - _RATE_WINDOW:
            job_stats.finished.popleft()
        return JobStatus(
            name=job.name,
            kind=job.kind,
            state=State.STARTING,
            schedule=job.schedule,
            last=counters.last,
            duration=counters.duration,
            last_success=counters.success,
            error=job_stats.error,
            runs=_runs(counters),
            failures=counts["retried"] + counts["dead"],
            retries=counts["retried"],
            dead=counts["dead"],
            duplicates=counts["duplicate"],
            expired=counts["expired"],
            dropped_slots=counts["dropped"],
            rescued=counts["succeeded"] + counts["handed on"] if job.kind == "spare line" else 0,
            restarts=job_stats.restarts,
            reseeds=job_stats.reseeds,
            rate=round(sum(count for _, count in job_stats.finished) / _RATE_WINDOW, 1),
        )

    @staticmethod
    def _add_state(status: JobStatus, pool: ActorPool, job_states: list[JobState]) -> None:
        status.actors = sum(job_state.state not in _NOT_SUBSCRIBED for job_state in job_states)
        status.progress = next((job_state.progress for job_state in job_states if job_state.progress), "")
        status.set_aside = sum(job_state.set_aside for job_state in job_states)
        if pool.backoff.crash_loop:
            status.state, status.problem = State.CRASHING, f"crash loop: {pool.backoff.cause}"
            status.error = status.error or pool.backoff.cause
        elif job_states:
            lead = max(job_states, key=lambda s: (s.active, s.state != State.PAUSED, s.state == State.IDLE, s.problem))
            status.state, status.problem = lead.state, lead.problem
            status.active, status.behind = lead.active, lead.behind
        elif pool.backoff.cause:
            status.state = State.RESTARTING

    def _add_record(self, status: JobStatus, record: Record, now: float) -> None:
        status.streak, status.error = record.streak, record.error or status.error
        status.last = record.outcome or status.last
        status.last_success = record.succeeded or status.last_success
        if (active := self.by_job[status.name].active) and active[0].next_run is not None:
            status.next_run = round(active[0].next_run - (now - active[1]), 3)


def _runs(counters: Counters) -> int:
    return sum(count for kind, count in counters.counts.items() if kind not in ("duplicate", "dropped", "handed on"))
