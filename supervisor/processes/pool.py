"""The actors of one job or group in one version of the code: starting them, watching them, and scaling them."""

import logging
from collections.abc import Callable, Mapping
from typing import Protocol

from actors.durations import show
from actors.protocol.actor_messages import ActorUpdate, LogEntry, State
from actors.protocol.exit_reports import ExitReport
from actors.protocol.run_table import Running, Stage
from actors.protocol.specs import JobSpec
from supervisor.processes import liveness
from supervisor.processes.actor_index import ActorIndex
from supervisor.processes.actor_process import ActorProcess
from supervisor.processes.liveness import Kill, Signs
from supervisor.processes.pool_rules import Backoff, Scaler
from supervisor.sleeping.awake_pools import AwakePools, PoolActivity


class Host(Protocol):
    """What a pool needs of the supervisor."""

    actors: ActorIndex
    max_actors: int | None

    def say(self, entry: LogEntry) -> None: ...
    def actor_ended(self, actor: ActorProcess, exit_report: ExitReport, *, unexpected: bool) -> None: ...


class ActorPool:
    def __init__(self, name: str, jobs: list[JobSpec], host: Host, awake_pools: AwakePools) -> None:
        self.name = name
        self.jobs = jobs
        self._host = host
        self._awake_pools = awake_pools
        self.backoff = Backoff()
        self.concurrency = max(job.concurrency for job in jobs)
        self.keyed = any(job.keyed for job in jobs)
        self.least = max(job.least for job in jobs)
        self.sleeps = not self.least
        self._scaler = Scaler(max(1, self.least), max(job.most for job in jobs), self.concurrency)
        self._times_out_soon = any(job.timeout and job.timeout < 60 for job in jobs)
        self._memory = min((job.memory for job in jobs if job.memory), default=None)

    @property
    def actors(self) -> list[ActorProcess]:
        return self._host.actors.of(self)

    @property
    def serving(self) -> list[ActorProcess]:
        """The actors that are not retiring."""
        return [actor for actor in self.actors if not actor.retiring]

    @property
    def is_awake(self) -> bool:
        return not self.sleeps or self.name in self._awake_pools.awake

    def takes(self, job: str) -> bool:
        """Whether one of its actors is subscribed to the job's queue."""
        return any(job in actor.job_states and actor.job_states[job].state == State.IDLE for actor in self.serving)

    def note_start_time(self) -> None:
        """Records the shortest start-up time of an actor. `AwakePools` uses it to decide how long a pool keeps one."""
        for actor in self.serving:
            if actor.ready_since is not None:
                self._awake_pools.start_time = min(self._awake_pools.start_time, actor.ready_since - actor.began)

    def activity(self) -> PoolActivity:
        actors = self.actors
        serving = self.serving
        states = [job_state for actor in serving for job_state in actor.job_states.values()]
        subscribed = {each.job for each in states if each.state in (State.IDLE, State.PAUSED) and not each.problem}
        ready = len(subscribed) == len(self.jobs)
        has_died = bool(self.backoff.cause) and not serving
        return PoolActivity(
            actors=len(actors),
            ready=ready,
            stuck=not ready and (has_died or any(each.problem for each in states)),
            running=any(actor.runs.running() for actor in serving),
            last_run=max((actor.runs.last_start() for actor in serving), default=0),
            set_aside=any(each.set_aside for each in states),
        )

    def reap(self, now: float, *, replaced: bool) -> None:
        """Removes dead actors, reports them, and sets the wait before a restart.

        `replaced` says whether new actors will be started in their place.
        """
        for actor in [actor for actor in self.actors if actor.dead]:
            self._host.actors.remove(actor, self)
            exit_report, running = actor.reap()
            retired = actor.retiring and actor.status in (0, None)
            expected = retired or (actor.killed and actor.killed.reason == "shutdown")
            self._host.actor_ended(actor, exit_report, unexpected=not expected)
            for run in running:
                self._host.say(_killed(actor, run, exit_report))
            if expected:
                continue
            of_a_run = any(run.token in exit_report.blames and run.stage != Stage.READING for run in running)
            wait = self.backoff.died(now, actor.ready_for(now), exit_report.cause, of_a_run=of_a_run)
            text = f"actor {actor.pid} died: {exit_report.cause}"
            if self.backoff.crash_loop:
                text = f"crash loop, {self.backoff.streak} times in a row: {text}"
            if replaced and not actor.retiring:
                self._host.say(
                    LogEntry("restarted", self.name, f"{text}; the next starts in {show(wait)}", logging.ERROR)
                )
            else:
                self._host.say(LogEntry("died", self.name, text, logging.ERROR))

    def watch(self, now: float) -> None:
        """Checks each actor for timeouts, freezes and memory use, and interrupts, retires or kills it as needed."""
        for actor in self.actors:
            running = actor.in_users_code()
            signs = actor.probe(now, running=bool(running), closely=bool(self._memory))
            actor.cope_with_slow_template(now)
            self.backoff.note_alive(actor.ready_for(now))
            kill = self._enforce_timeouts(actor, running, signs, now) or liveness.frozen(signs, bool(running))
            if actor.deadline is not None and now >= actor.deadline:
                kill = Kill("shutdown", "killed at the end of the grace period")
                if not actor.killed:
                    self._host.say(LogEntry("killed", self.name, "its grace period is over", logging.WARNING))
            if self._memory and actor.memory > self._memory and not kill:
                kill = liveness.outgrown(actor.memory, self._memory) if running else None
                actor.has_outgrown |= actor.has_run or bool(running)
                if (actor.has_run or running) and not (kill or actor.retiring):
                    sizes = f"{actor.memory / 2**20:.0f} MB, past its memory= of {self._memory / 2**20:.0f} MB"
                    self._host.say(
                        LogEntry("restarted", self.name, f"actor {actor.pid} has reached {sizes}", logging.WARNING)
                    )
                    actor.retire()
            if kill:
                actor.kill(kill)

    def _enforce_timeouts(self, actor: ActorProcess, running: list[Running], signs: Signs, now: float) -> Kill | None:
        silent = signs.silent_for > liveness.SILENT
        actions = actor.timeouts.step(running, now, silent=silent, cancelled=actor.cancelled)
        if actions.interrupt:
            actor.send_update(ActorUpdate(timed_out=actions.interrupt))
        if actor.retiring:
            return actions.kill
        if actions.retire:
            text = f"a run in actor {actor.pid} is hung past its timeout; it is killed once the other runs have ended"
            self._host.say(LogEntry("retiring", self.name, text, logging.WARNING))
            actor.retire()
        elif actions.interrupt and actor.has_children():
            # Retire the actor, since its exit kills any child processes that the interrupted run has left.
            actor.retire()
        return actions.kill

    def start_or_retire(self, now: float, backlogs: Mapping[str, int], start: Callable[["ActorPool"], bool]) -> None:
        """Starts or retires actors to reach the number that the pool should have.

        `backlogs` has the number of waiting messages in each queue.
        """
        serving = self.serving
        awake_pools = self._awake_pools
        if not self.is_awake:
            self._scaler.wanted = 0
            for actor in serving:
                actor.retire()
            return
        wanted = self._scaler.least
        before = self._scaler.wanted
        if self.scales:
            taking = {
                job for actor in serving for job, job_state in actor.job_states.items() if job_state.state == State.IDLE
            }
            backlog = sum(backlogs.get(job.queue or "", 0) for job in self.jobs if job.name in taking)
            wanted = self._scaler.decide(now, backlog, sum(len(actor.runs.running()) for actor in serving))
            wanted = self._scaler.wanted = min(wanted, max(self._scaler.least, len(serving) + awake_pools.spare))
            if before and wanted != before:
                self._host.say(LogEntry("scaled", self.name, f"from {before} to {wanted} actors"))
        if len(serving) > wanted:
            if idle := [actor for actor in serving if not actor.runs.running()]:
                idle[-1].retire()
            elif awake_pools.spare < 0:
                serving[-1].retire()
        elif now >= self.backoff.not_before:
            for _ in range(wanted - len(serving)):
                if not start(self):
                    break
        if self.scales:
            # Update the room left under --max-actors. Above the pool's minimum, each actor that has just been started
            # takes one place, and each that has been retired frees one.
            least = self._scaler.least
            awake_pools.spare -= max(least, len(self.serving)) - max(least, len(serving))

    def take_over_scale(self, old: "ActorPool") -> None:
        self._scaler.wanted = min(self._scaler.most, old._scaler.wanted)

    @property
    def scales(self) -> bool:
        return self._scaler.most > self._scaler.least and self.is_awake

    @property
    def is_steady(self) -> bool:
        """Whether the pool can do with infrequent checks.

        That is so if it has the actors that it should, does not scale, and has no memory limit or short timeout.
        """
        if not self.is_awake:
            return not self.actors
        steady = len(self.serving) == len(self.actors) >= self._scaler.least
        is_one_dying = any(actor.has_hung_up for actor in self.actors)
        return steady and not (is_one_dying or self.scales or self._memory or self._times_out_soon)

    @property
    def ready(self) -> bool:
        """Whether the pool has its minimum of actors, and all have finished their `on_start` hooks."""
        serving = self.serving
        least = self._scaler.least if self.is_awake else 0
        return len(serving) >= least and all(actor.ready_since is not None for actor in serving)


def _killed(actor: ActorProcess, run: Running, exit_report: ExitReport) -> LogEntry:
    ending = exit_report.ending(run.token)
    is_to_blame = ending and ending.died
    text = exit_report.cause if is_to_blame else f"with actor {actor.pid} ({exit_report.cause}); it runs again"
    id = run.id.decode(errors="replace")
    return LogEntry("killed", actor.jobs[run.job].name, text, logging.WARNING, id, run.attempt)
