"""Connects the rules for sleeping jobs, which are the turns and the waker, to the pools and the broker."""

import logging
from collections.abc import Callable, Container, Mapping

from actors.broker.connector import Connector
from actors.broker.topology import Route, Topology
from actors.durations import show
from actors.protocol.actor_messages import STARTING, LogEntry
from actors.protocol.fleet_messages import JobStatus
from actors.protocol.states import State
from supervisor.processes.pool import ActorPool
from supervisor.processes.releases import Release, Releases
from supervisor.sleeping.waker import Waker
from supervisor.sleeping.waker_connection import WakerConnection

_LONG_WAIT = 300.0  # a job that has waited this long for a turn is not healthy


class SleepingJobs:
    def __init__(
        self,
        releases: Releases,
        topology: Topology,
        connector: Connector,
        soon: Callable[[Callable[[], None]], None],
        say: Callable[[LogEntry], None],
    ) -> None:
        self.waker = Waker(topology, soon)
        self._releases, self._topology, self._connector, self._soon, self._say = (
            releases,
            topology,
            connector,
            soon,
            say,
        )
        self._connection: WakerConnection | None = None  # made once a job sleeps
        self._release: Release | None = None
        self._jobs: dict[str, tuple[ActorPool, Route]] = {}
        self._paused: Container[str] = ()
        self._held: Mapping[str, str] = {}

    @property
    def are_calm(self) -> bool:
        return self.waker.is_calm and not self._releases.live.awake_pools.waiting

    @property
    def _can_wake(self) -> bool:
        return self._releases.live.template.alive and not self._releases.stopping

    def step(self, now: float, paused: Container[str], held: Mapping[str, str]) -> None:
        live, self._paused, self._held = self._releases.live, paused, held
        awake_pools, can_wake = live.awake_pools, self._can_wake
        if live is not self._release:
            self._release, pools = live, (pool for pool in live.pools.values() if pool.sleeps)
            self._jobs = {
                job.name: (pool, self._topology.task(job.name, job.event)) for pool in pools for job in pool.jobs
            }
            self.waker.in_order = {job.name for job in live.jobs if job.keeps_order}
        asleep = {
            job: route
            for job, (pool, route) in self._jobs.items()
            if can_wake and awake_pools.is_asleep(pool.name) and job not in paused and job not in held
        }
        if asleep and not self._connection:
            self._connection = WakerConnection(self._connector, lambda: self._soon(lambda: None))
        for job in self.waker.watch(now, self._connection.current if self._connection else None, asleep):
            if job in self._jobs:
                awake_pools.call(self._jobs[job][0].name, now)
        for name in [name for name in awake_pools.waiting if all(job.name in paused for job in live.pools[name].jobs)]:
            del awake_pools.waiting[name]
        if can_wake:
            self._take_turns(live, now)
        self.give_back(now)

    def call(self, job: str, now: float) -> None:
        """The job has work in the store."""
        if job in self._jobs and job not in self._paused and job not in self._held:
            self._releases.live.awake_pools.call(self._jobs[job][0].name, now)

    def _take_turns(self, live: Release, now: float) -> None:
        awake_pools, before = live.awake_pools, set(live.awake_pools.awake)
        seen = {name: live.pools[name].activity() for name in awake_pools.with_actors}
        awake_pools.step(now, seen, live.room - self._releases.extra_actors())
        for name in awake_pools.awake.keys() - before:
            self._say(LogEntry("woken", name, level=logging.DEBUG))
        for name in before - awake_pools.awake.keys():
            self._say(LogEntry("asleep", name, level=logging.DEBUG))
            if seen[name].ready:
                live.pools[name].backoff.forget()
                self.waker.served.update(job.name for job in live.pools[name].jobs)

    def give_back(self, now: float) -> None:
        """Returns the messages that the waker keeps for an actor that can now take them, or that is not coming."""
        due, starting, live, can_wake = set(), set(), self._releases.live, self._can_wake
        for job in self.waker.kept:
            pool = self._jobs[job][0] if can_wake and job in self._jobs and job not in self._paused else None
            if not pool or pool.takes(job):
                due.add(job)
            elif live.awake_pools.is_starting(pool.name, now) and not pool.activity().stuck:
                starting.add(job)
        self.waker.give_back(now, due, starting)

    def describe(self, status: JobStatus, now: float) -> None:
        """Corrects the status of a job that sleeps, or whose actor is on its way."""
        job, live = status.name, self._releases.live
        if job not in self._jobs or status.actors or status.problem:
            return
        pool, held = self._jobs[job][0], self._held.get(job)
        if pool.name in live.awake_pools.awake:
            is_early = live.awake_pools.is_starting(pool.name, now)
            if is_early and job in self.waker.served and status.state in (State.STARTING, State.CONNECTING):
                status.state, status.on_demand = State.WAKING, True
            return
        trouble = self._connection.trouble if self._connection else ""
        waited = now - live.awake_pools.waiting.get(pool.name, now)
        if job in self._paused:
            state, status.on_demand = State.PAUSED, True
        elif not live.template.alive and self._releases.error:
            state, status.problem = State.HELD, f"it cannot wake, since its code does not load: {self._releases.error}"
        elif held and held != STARTING:
            state, status.problem = State.HELD, held
        elif waited > _LONG_WAIT:
            state, status.problem = State.WAKING, f"it has waited {show(waited)} for a turn. Raise --max-actors"
        elif pool.name in live.awake_pools.waiting:
            state, status.on_demand = State.WAKING, job in self.waker.served
        elif job in self.waker.served and not (held or trouble):
            state, status.on_demand = State.ASLEEP, True
        else:
            state, status.problem = State.CONNECTING, trouble
        if status.state == State.RUNNING:  # its last actor is still finishing a run
            state = State.PAUSING if state == State.PAUSED else State.RUNNING
        status.state = state

    def close(self) -> None:
        if self._connection:
            self._connection.close()
