"""One supervisor at one moment: what the live view and the metrics show."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from actors.protocol.actor_messages import Counters, State
from actors.protocol.fleet_messages import JobStatus, StoreCounts
from actors.protocol.specs import JobSpec


class Snapshot(Struct, frozen=True):
    app: str
    broker: str
    broker_problem: str
    hosts: int
    dead_letters: int | None
    is_stopping: bool
    notice: str  # about a reload or a stop
    stalled: list[str]  # the names of the stalled timer queues
    warnings: list[str]  # about the broker or the store
    store_counts: StoreCounts | None  # if the app has a store
    declared: Sequence[JobSpec]  # all the app's jobs, whatever `--only` says
    jobs: Sequence[JobStatus]
    counters: Mapping[str, Counters]
    recent: Mapping[str, Sequence[tuple[str, float]]]  # each job's last outcomes and durations
    tracebacks: Mapping[str, str]

    def summary(self) -> str:
        troubled = [*self.warnings, *(f"{job.name}: {job.problem}" for job in self.jobs if job.problem)]
        running = sum(job.state == State.RUNNING for job in self.jobs)
        parts = [f"{len(self.jobs)} jobs, {running} running", self.notice, self.broker_problem, *troubled[:3]]
        return "; ".join(filter(None, parts))
