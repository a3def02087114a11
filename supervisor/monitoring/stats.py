"""What this host's jobs have done, and how each is doing now."""

import logging
from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping

from msgspec import Struct, field

from actors.protocol.actor_messages import Counters, JobState, LogEntry, State
from actors.protocol.fleet_messages import JobStatus, PastError
from actors.protocol.loop_record import Record
from actors.protocol.specs import JobSpec
from supervisor.processes.actor_process import ActorProcess
from supervisor.processes.pool import ActorPool

SHOWN_FOR = 600.0  # how long `status` shows an error of the store
MOST_SHOWN = 5
_RATE_WINDOW = 5.0
_GAVE_UP_FOR = 3600.0
_NOT_SUBSCRIBED = (State.CONNECTING, State.HELD)


class JobStats(Struct):
    counters: Counters = field(default_factory=Counters)
    restarts: int = 0
    retired_for_memory: int = 0
    reseeds: int = 0
    last_failure: float | None = None
    gave_up: float | None = None  # when a run last failed for good
    gave_up_until: float = 0  # the uptime until which that is reported
    error: str = ""
    traceback: str = ""
    # The outcomes and durations of its last runs.
    recent: deque[tuple[str, float]] = field(default_factory=lambda: deque(maxlen=20))
    # Pairs of an uptime and the number of runs that ended then, from which the job's rate is computed.
    finished: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=1000))
    # The latest job state from a loop's active actor on any host, and when it came.
    active: tuple[JobState, float] | None = None


class RecentErrors:
    """The store's latest errors on this host. `status` shows them even if the store works again."""

    def __init__(self) -> None:
        self._times = OrderedDict[str, float]()

    def add(self, text: str, now: float) -> None:
        self._times.pop(text, None)
        self._times[text] = now
        if len(self._times) > MOST_SHOWN:
            self._times.popitem(last=False)

    def shown(self, now: float) -> list[PastError]:
        return [PastError(text, round(now - at, 1)) for text, at in self._times.items() if now - at < SHOWN_FOR]


class HostStats:
    def __init__(self) -> None:
        self.by_job = defaultdict[str, JobStats](JobStats)
        self.store_errors = RecentErrors()

    def add(self, job: str, counters: Counters, now: float) -> None:
        job_stats = self.by_job[job]
        job_stats.counters.add(counters)
        if counters.last:
            job_stats.recent.append((counters.last, counters.duration or 0))
            job_stats.finished.append((now, _runs(counters)))
            while job_stats.finished[0][0] < now - _RATE_WINDOW:
                job_stats.finished.popleft()

    def note(self, entry: LogEntry, now: float) -> None:
        if entry.kind in ("retried", "dead", "failed", "crashed"):
            job_stats = self.by_job[entry.job]
            job_stats.last_failure = entry.at
            job_stats.error = entry.text
            job_stats.traceback = entry.traceback
            if entry.kind == "dead":
                job_stats.gave_up = entry.at
                job_stats.gave_up_until = now + _GAVE_UP_FOR
        elif entry.kind == "store" and entry.level >= logging.WARNING:
            self.store_errors.add(f"{entry.job}: {entry.text}" if entry.job else entry.text, now)

    def statuses(
        self,
        pool: ActorPool,
        old: list[ActorProcess],
        now: float,
        records: Mapping[str, Record],
        backlogs: Mapping[str, int],
    ) -> list[JobStatus]:
        """Returns the status of each job in the pool.

        `old` are the actors that ran this pool's jobs before a reload, and may still be finishing runs.
        """
        actors = [*old, *pool.actors]
        starts = defaultdict[str, list[float]](list)  # by job: when each of its runs under way started
        for actor in actors:
            for run in actor.runs.running():
                starts[actor.jobs[run.job].name].append(run.started)
        found = []
        for job in pool.jobs:
            status = self._counts(job, now)
            status.backlog = backlogs.get(job.queue or "")
            status.cpu = round(sum(actor.cpu for actor in actors), 1)
            status.memory = sum(actor.memory for actor in actors)
            self._add_state(
                status, pool, [actor.job_states[job.name] for actor in pool.serving if job.name in actor.job_states]
            )
            if job.name in starts:
                status.running = len(starts[job.name])
                status.run_age = round(max(0, now - min(starts[job.name])), 3)
            if status.running and status.state != State.CRASHING:
                status.state = State.PAUSING if status.state == State.PAUSED else State.RUNNING
                status.active |= job.kind == "loop"
            if job.kind == "loop":
                self._add_record(status, records.get(job.name, Record()), now)
            found.append(status)
        return found

    def _counts(self, job: JobSpec, now: float) -> JobStatus:
        job_stats = self.by_job[job.name]
        counters = job_stats.counters
        counts = defaultdict(int, counters.counts)
        return JobStatus(
            name=job.name,
            kind=job.kind,
            state=State.STARTING,
            is_built_in=job.is_built_in,
            schedule=job.schedule,
            last=counters.last,
            duration=counters.duration,
            last_success=counters.success,
            last_failure=job_stats.last_failure,
            gave_up=job_stats.gave_up if now < job_stats.gave_up_until else None,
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
            retired_for_memory=job_stats.retired_for_memory,
            reseeds=job_stats.reseeds,
            rate=round(sum(count for at, count in job_stats.finished if at >= now - _RATE_WINDOW) / _RATE_WINDOW, 1),
        )

    @staticmethod
    def _add_state(status: JobStatus, pool: ActorPool, job_states: list[JobState]) -> None:
        status.actors = sum(job_state.state not in _NOT_SUBSCRIBED for job_state in job_states)
        status.progress = next((job_state.progress for job_state in job_states if job_state.progress), "")
        status.set_aside = sum(job_state.set_aside for job_state in job_states)
        if pool.backoff.crash_loop:
            status.state = State.CRASHING
            status.problem = f"crash loop: {pool.backoff.cause}"
            status.error = status.error or pool.backoff.cause
        elif job_states:
            # Show the state of one actor: preferably an active one, then one that is not paused, then one that is
            # subscribed.
            lead = max(job_states, key=lambda s: (s.active, s.state != State.PAUSED, s.state == State.IDLE, s.problem))
            status.state = lead.state
            status.problem = lead.problem
            status.active = lead.active
            status.behind = lead.behind
        elif pool.backoff.cause:
            status.state = State.RESTARTING

    def _add_record(self, status: JobStatus, record: Record, now: float) -> None:
        status.streak = record.streak
        status.error = record.error or status.error
        status.last = record.outcome or status.last
        status.last_success = record.succeeded or status.last_success
        if active := self.by_job[status.name].active:
            job_state, heard_at = active
            status.success_due = job_state.success_due
            if job_state.next_run is not None:
                status.next_run = round(job_state.next_run - (now - heard_at), 3)


def _runs(counters: Counters) -> int:
    return sum(count for kind, count in counters.counts.items() if kind not in ("duplicate", "dropped", "handed on"))
