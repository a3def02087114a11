"""Connects the rules in `sleeping/` to this host's pools and to the broker."""

import logging
from collections.abc import Callable, Container, Iterable, Mapping

from actors.broker.connector import Connector
from actors.durations import show
from actors.messages.topology import Route, Topology
from actors.protocol.actor_messages import STARTING, LogEntry, State
from actors.protocol.fleet_messages import JobStatus
from supervisor.processes.pool import ActorPool
from supervisor.processes.releases import Release, Releases
from supervisor.sleeping.waker import Waker
from supervisor.sleeping.waker_connection import WakerConnection

_LONG_WAIT = 300.0  # a job that has waited this long for room under --max-actors is unhealthy


class SleepingJobs:
    def __init__(
        self,
        releases: Releases,
        topology: Topology,
        connector: Connector,
        soon: Callable[[Callable[[], None]], None],
        say: Callable[[LogEntry], None],
    ) -> None:
        self._waker = Waker(topology, soon)
        self._releases = releases
        self._topology = topology
        self._connector = connector
        self._soon = soon
        self._say = say
        self._connection: WakerConnection | None = None  # made once a job sleeps
        self._release: Release | None = None
        self._jobs: dict[str, tuple[ActorPool, Route]] = {}
        self._paused: Container[str] = ()
        self._held: Mapping[str, str] = {}

    @property
    def is_steady(self) -> bool:
        """Whether no job is being woken."""
        return self._waker.is_idle and not self._releases.live.awake_pools.waiting

    @property
    def wake(self) -> float:
        """The uptime by which `step` must be called again."""
        return self._waker.wake

    def take_unrun(self, jobs: Iterable[str]) -> dict[str, int]:
        """Takes the token of the message that woke each of these jobs, to pass to their new actor.

        The broker marks those messages as redelivered, but only the waker has had them. So the actor need not ask
        whether they have run.
        """
        return {job: self._waker.unrun.pop(job) for job in jobs if job in self._waker.unrun}

    @property
    def _can_wake(self) -> bool:
        return self._releases.live.template.alive and not self._releases.stopping

    def step(self, now: float, paused: Container[str], held: Mapping[str, str]) -> None:
        """Wakes the jobs that have work, and puts idle ones to sleep. `held` maps jobs that must wait to the reason."""
        self._paused = paused
        self._held = held
        live = self._releases.live
        awake_pools = live.awake_pools
        can_wake = self._can_wake
        if live is not self._release:
            self._follow(live)
        asleep = {
            job: route
            for job, (pool, route) in self._jobs.items()
            if can_wake and awake_pools.is_asleep(pool.name) and job not in paused and job not in held
        }
        if asleep and not self._connection:
            self._connection = WakerConnection(self._connector, lambda: self._soon(lambda: None))
        for job in self._waker.watch(now, self._connection.current if self._connection else None, asleep):
            if job in self._jobs:
                awake_pools.request_wake(self._jobs[job][0].name, now)
        for name in [name for name in awake_pools.waiting if all(job.name in paused for job in live.pools[name].jobs)]:
            del awake_pools.waiting[name]
        if can_wake:
            self._wake_and_put_to_sleep(live, now)
        self.give_back(now)

    def _follow(self, live: Release) -> None:
        self._release = live
        pools = [pool for pool in live.pools.values() if pool.sleeps]
        self._jobs = {job.name: (pool, self._topology.task(job.name, job.event)) for pool in pools for job in pool.jobs}
        self._waker.in_order = {job.name for job in live.jobs if job.keeps_order}

    def request_wake(self, job: str, now: float) -> None:
        """Asks to wake a job that has work in the store. The waker sees only work in the broker."""
        if job in self._jobs and job not in self._paused and job not in self._held:
            self._releases.live.awake_pools.request_wake(self._jobs[job][0].name, now)

    def _wake_and_put_to_sleep(self, live: Release, now: float) -> None:
        awake_pools = live.awake_pools
        before = set(awake_pools.awake)
        for name in awake_pools.with_actors:
            live.pools[name].note_start_time()
        activity = {name: live.pools[name].activity() for name in awake_pools.with_actors}
        awake_pools.step(now, activity, live.room - self._releases.extra_actors())
        for name in awake_pools.awake.keys() - before:
            self._say(LogEntry("woken", name, level=logging.DEBUG))
        for name in before - awake_pools.awake.keys():
            self._say(LogEntry("asleep", name, level=logging.DEBUG))
            if activity[name].ready:
                live.pools[name].backoff.forget()
                self._waker.served.update(job.name for job in live.pools[name].jobs)

    def give_back(self, now: float) -> None:
        """Has the waker requeue each message that it holds, once the job's actor has subscribed or is not going to."""
        live = self._releases.live
        can_wake = self._can_wake
        due = set()
        starting = set()
        for job in self._waker.kept:
            pool = self._jobs[job][0] if can_wake and job in self._jobs and job not in self._paused else None
            if not pool or pool.takes(job):
                due.add(job)
            elif live.awake_pools.is_starting(pool.name, now):
                pool.note_start_time()
                if not pool.activity().stuck:
                    starting.add(job)
        self._waker.give_back(now, due, starting)

    def complete_status(self, status: JobStatus, now: float) -> None:
        """Corrects the status of a job that sleeps, or whose actor is on its way."""
        job = status.name
        live = self._releases.live
        if job not in self._jobs or status.actors or status.problem:
            return
        pool, _ = self._jobs[job]
        held = self._held.get(job)
        if pool.name in live.awake_pools.awake:
            is_early = live.awake_pools.is_starting(pool.name, now)
            if is_early and job in self._waker.served and status.state in (State.STARTING, State.CONNECTING):
                status.state = State.WAKING
                status.on_demand = True
            return
        trouble = self._connection.trouble if self._connection else ""
        waited = now - live.awake_pools.waiting.get(pool.name, now)
        if job in self._paused:
            state = State.PAUSED
            status.on_demand = True
        elif not live.template.alive and self._releases.error:
            state = State.HELD
            status.problem = f"it cannot wake, since its code does not load: {self._releases.error}"
        elif held and held != STARTING:
            state = State.HELD
            status.problem = held
        elif waited > _LONG_WAIT:
            state = State.WAKING
            status.problem = f"it has waited {show(waited)} for a turn. Raise --max-actors"
        elif pool.name in live.awake_pools.waiting:
            state = State.WAKING
            status.on_demand = job in self._waker.served
        elif job in self._waker.served and not (held or trouble):
            state = State.ASLEEP
            status.on_demand = True
        else:
            state = State.CONNECTING
            status.problem = trouble
        if status.state == State.RUNNING:  # its last actor is still finishing a run
            state = State.PAUSING if state == State.PAUSED else State.RUNNING
        status.state = state

    def close(self) -> None:
        if self._connection:
            self._connection.close()
