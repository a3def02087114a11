"""What this host's jobs have done, and how each is doing now."""

from collections import defaultdict, deque
from collections.abc import Mapping

from msgspec import Struct, field

from actors.loops.record import Record
from actors.protocol.actor_messages import Event, Pulse
from actors.protocol.counters import Tally
from actors.protocol.fleet_messages import JobStatus
from actors.protocol.specs import JobSpec
from supervisor.processes.actor_process import ActorProcess
from supervisor.processes.pool import Crew

_RATE_WINDOW = 5.0
_NOT_SUBSCRIBED = ("connecting", "held")


class Entry(Struct):
    tally: Tally = field(default_factory=Tally)
    restarts: int = 0
    reseeds: int = 0
    error: str = ""
    traceback: str = ""
    recent: deque[tuple[str, float]] = field(default_factory=lambda: deque(maxlen=20))
    finished: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=1000))
    active: tuple[Pulse, float] | None = None  # the last word from a loop's active actor, on any host


class Board:
    def __init__(self) -> None:
        self.entries = defaultdict[str, Entry](Entry)

    def add(self, job: str, tally: Tally, now: float) -> None:
        entry = self.entries[job]
        entry.tally.add(tally)
        if tally.last:
            entry.recent.append((tally.last, tally.duration or 0))
            entry.finished.append((now, _runs(tally)))

    def note(self, event: Event) -> None:
        if event.event in ("retried", "dead", "failed", "crashed"):
            entry = self.entries[event.job]
            entry.error, entry.traceback = event.text, event.traceback

    def statuses(
        self,
        crew: Crew,
        old: list[ActorProcess],
        now: float,
        records: Mapping[str, Record],
        backlogs: Mapping[str, int],
    ) -> list[JobStatus]:
        """`old` are this crew's actors from earlier code, which may still be finishing runs."""
        actors = [*old, *crew.actors]
        running = {actor.jobs[run.job].name for actor in actors for run in actor.runs.running()}
        found = []
        for job in crew.jobs:
            status = self._counts(job, now)
            status.backlog = backlogs.get(job.queue or "")
            status.cpu = round(sum(actor.cpu for actor in actors), 1)
            status.memory = sum(actor.memory for actor in actors)
            self._add_state(
                status, crew, [actor.pulses[job.name] for actor in crew.serving if job.name in actor.pulses]
            )
            if job.name in running and status.state != "crashing":
                status.state = "pausing" if status.state == "paused" else "running"
                status.active |= job.kind == "loop"
            if job.kind == "loop":
                self._add_record(status, records.get(job.name, Record()), now)
            found.append(status)
        return found

    def _counts(self, job: JobSpec, now: float) -> JobStatus:
        entry = self.entries[job.name]
        tally, counts = entry.tally, defaultdict(int, entry.tally.counts)
        while entry.finished and entry.finished[0][0] < now - _RATE_WINDOW:
            entry.finished.popleft()
        return JobStatus(
            name=job.name,
            kind=job.kind,
            state="starting",
            schedule=job.schedule,
            last=tally.last,
            duration=tally.duration,
            last_success=tally.success,
            error=entry.error,
            runs=_runs(tally),
            failures=counts["retried"] + counts["dead"],
            retries=counts["retried"],
            dead=counts["dead"],
            duplicates=counts["duplicate"],
            dropped_slots=counts["dropped"],
            rescued=counts["succeeded"] if job.kind == "spare line" else 0,
            restarts=entry.restarts,
            reseeds=entry.reseeds,
            rate=round(sum(count for _, count in entry.finished) / _RATE_WINDOW, 1),
        )

    @staticmethod
    def _add_state(status: JobStatus, crew: Crew, pulses: list[Pulse]) -> None:
        status.actors = sum(pulse.state not in _NOT_SUBSCRIBED for pulse in pulses)
        status.set_aside = sum(pulse.set_aside for pulse in pulses)
        if crew.backoff.crash_loop:
            status.state, status.problem = "crashing", f"crash loop: {crew.backoff.cause}"
            status.error = status.error or crew.backoff.cause
        elif pulses:
            pulse = max(
                pulses, key=lambda pulse: (pulse.active, pulse.state != "paused", pulse.state == "idle", pulse.problem)
            )
            status.state, status.problem, status.active, status.behind = (
                pulse.state,
                pulse.problem,
                pulse.active,
                pulse.behind,
            )
        elif crew.backoff.cause:
            status.state = "restarting"

    def _add_record(self, status: JobStatus, record: Record, now: float) -> None:
        status.streak, status.error = record.streak, record.error or status.error
        status.last = record.outcome or status.last
        status.last_success = record.succeeded or status.last_success
        if (active := self.entries[status.name].active) and active[0].next_run is not None:
            status.next_run = round(active[0].next_run - (now - active[1]), 3)


def _runs(tally: Tally) -> int:
    return sum(count for kind, count in tally.counts.items() if kind not in ("duplicate", "dropped"))
