"""Simulated hosts for work in the store.

An actor has the product's keeper, lease, consumers and work queue, and a supervisor has its `StoreWatch`. The pipes
between them, the dispatcher, the workers and the kernel's timer are the model's.
"""

import contextlib
import math
import mmap
import sys
import threading
import time
from types import SimpleNamespace
from unittest import mock

from actors import linux
from actors.jobs import SpareLine
from actors.process import result_log, store_keeper
from actors.process.calling import call, prepare
from actors.process.work_queue import WorkQueue
from actors.protocol.actor_messages import UPKEEP, ActorUpdate
from actors.protocol.exit_reports import ExitReport
from actors.protocol.queries import Findings
from actors.protocol.run_table import RunTable
from actors.spare_line.consumer import SpareLineConsumer
from actors.store import sqlite
from actors.tracked.consumer import TrackedConsumer
from supervisor.store_watch import watch
from tests.proof.stored_server import Connection
from tests.proof.threads import Event, Thread, sleep, this_process

_POLL = 2.0  # slower than a supervisor's, to save steps
_WORKERS = 100  # so only each job's `concurrency=` counts


@contextlib.contextmanager
def simulated(world):
    """Gives the product the world's clocks, threads and store."""
    ours = {"time": lambda: this_process().host.wall(), "monotonic": world.uptime, "sleep": sleep}
    clocks = SimpleNamespace(**vars(time) | ours)
    threads = SimpleNamespace(**vars(threading) | {"Event": Event})
    patches = [
        mock.patch.object(sqlite, "SqliteConnection", Connection),
        mock.patch.multiple(store_keeper, threading=threads, random=world.chance),
        mock.patch.multiple(watch, threading=threads, POLL=_POLL, _COUNT_EVERY=math.inf),
    ]
    for name, module in list(sys.modules.items()):
        if name.startswith(("actors.", "supervisor.")) and module is not linux:
            if vars(module).get("time") is time:
                patches.append(mock.patch.object(module, "time", clocks))
            if vars(module).get("uptime") is linux.uptime:
                patches.append(mock.patch.object(module, "uptime", world.uptime))
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield


class _Unheard:
    """Takes the calls that no promise rests on, such as those for the log and the counters."""

    def __getattr__(self, name):
        return lambda *_, **__: None


class Process:
    def __init__(self, host):
        self.host, self.world = host, host.world
        self.alive, self.thaws = True, 0

    def after(self, seconds, action, *arguments):
        """Unless the process is dead by then. A freeze puts it off."""

        def act():
            if self.alive and self.thaws > self.world.now:
                self.world.after(self.thaws - self.world.now, act)
            elif self.alive:
                action(*arguments)

        self.world.after(seconds, act)


class _Pipe(_Unheard):
    """From an actor to its supervisor."""

    def __init__(self, actor):
        self.wake = actor.world.wake
        self.ending = actor.endings.__setitem__


class Actor(Process):
    """One for all of the app's jobs, as in a `group=`. It is its own dispatcher and lease timer."""

    def __init__(self, host, app):
        super().__init__(host)
        self.app, self.id = app, f"actor{next(self.world.names)}"
        self.assignment = SimpleNamespace(id=self.id, host=host.name, store=":memory:", jobs=list(app.jobs))
        self.work_queue = WorkQueue(_WORKERS)
        self.runs = RunTable(bytearray(RunTable.size(1)), 1)
        self.results = result_log.ResultLog(memoryview(mmap.mmap(-1, result_log.SIZE)))
        self.endings, self.calling = {}, []
        self.supervisor, self.reporter = _Pipe(self), _Unheard()
        self.dispatcher = self.lease_timer = self
        self.connection, self.refusal = None, ""
        self.is_leaving = False
        self._lease_ends = None
        self._steps_at = {}
        self.keeper = store_keeper.StoreKeeper(self)
        self.consumers = [self._consumer(job) for job in app.jobs.values() if job.name != "relayed"]
        Thread(self, self.keeper.run)
        self._fill()
        self.update(ActorUpdate(held={}))

    def _consumer(self, job):
        if isinstance(job, SpareLine):
            return SpareLineConsumer(self, job, self.keeper, siblings=[])
        return TrackedConsumer(self, job, self.keeper) if job.is_tracked else self.world.consumer(self, job)

    # The dispatcher

    def update(self, update):
        self.is_leaving |= update.retire
        for consumer in self.consumers:
            if consumer.apply_update(update):
                self.post(consumer)

    def post(self, consumer, delay=0):
        if (at := self.world.now + delay) < self._steps_at.get(consumer, math.inf):
            self._steps_at[consumer] = at
            self.after(delay, self._step, consumer, at)

    def _step(self, consumer, at):
        if self._steps_at.get(consumer) == at:
            del self._steps_at[consumer]
            self.post(consumer, consumer.step() - self.world.now)
            if self.is_leaving and all(each.finished for each in self.consumers):
                self._die()

    # The workers

    def _fill(self, finished=None):
        for work in self.work_queue.take_all(finished, lambda: self.after(0, self._fill)):
            Thread(self, self._perform, work)

    def _perform(self, work):
        work.began = self.world.now
        outcome = prepare(work)
        if not outcome and (asked := work.claim_key()):
            answered = Event()
            asked.add_done_callback(lambda _: answered.set())
            answered.wait()
            outcome = asked.result()
        if not (outcome := outcome or work.known_outcome):
            work.is_called = True
            self.calling.append(work)
            outcome = call(self.app, work, None)
            if not self.alive:
                return
            self.calling.remove(work)
            work.duration = self.world.now - work.began
        work.note(outcome, self.runs)
        work.finish(outcome)
        self._fill(work)

    # Its end

    def set(self, _, ends):
        """The kernel's timer, which no freeze holds up."""
        if ends and ends != self._lease_ends:
            self.world.after(ends - self.world.now, lambda: self._lease_ends == ends and self._die())
        self._lease_ends = ends

    def kill(self):
        self.world.fault("kill_actor", self.host, 0)
        self._die(dict.fromkeys((work.token for work in self.calling), "died" if len(self.calling) == 1 else "suspect"))

    def _die(self, blames=None):
        if self.alive:
            self.alive = False
            self.world.on_death(self)
            ids = {work.token: work.run.id for work in self.calling}
            report = ExitReport(id=self.id, at=self.host.wall(), cause="it was killed", blames=blames or {}, ids=ids)
            self.host.supervisor.after(0.01, self.host.supervisor.bury, self, report)


class Supervisor(Process):
    """It is its own connection to the broker."""

    problem = ""

    def __init__(self, host):
        super().__init__(host)
        self.actors = []
        app = host.app
        no_history = SimpleNamespace(wake=math.inf, step=lambda _: None)
        self.watch = watch.StoreWatch(
            ":memory:", app.topology, self, lambda _: Findings(), self.tell, self.say, no_history
        )
        Thread(self, self.watch._run)
        self.load(app)

    def load(self, app):
        self.watch.follow(self.world.specs[app], self.world.specs[app])
        for actor in self.actors:
            actor.after(0, actor.update, ActorUpdate(retire=True))
        self._start_actor()

    def _start_actor(self):
        self.actors.append(Actor(self.host, self.host.app))

    def tell(self, jobs):
        if UPKEEP in jobs:
            self.watch.look_now()
        for actor in self.actors:
            actor.after(0, actor.update, ActorUpdate(due=list(jobs)))

    def say(self, entry):
        pass

    def publish(self, route, message, on_receipt):
        self.world.after(0.01, self.world.broker_takes, self, message, on_receipt)

    def bury(self, actor, report):
        died = {token: ending for token in report.blames if (ending := report.ending(token))}
        finished = actor.runs.finished.tokens() | actor.runs.returned.tokens()
        known = Findings(finished, ended=died | actor.endings, alone=set(report.blames))
        self.watch.release(actor.id, lambda _: known, actor.results.read(), vanished=False)
        self.actors.remove(actor)
        self.after(0.5, lambda: all(each.is_leaving for each in self.actors) and self._start_actor())

    def kill(self, lasts=1):
        """With its actors and all that it knows, so that only their leases show that they are dead."""
        if self.alive:
            self.world.fault("erase_host", self.host, lasts)
            for actor in self.actors:
                if actor.alive:
                    self.world.on_death(actor)
                actor.alive = False
            self.alive = False
            self.world.after(lasts, self.host.start)


class Host:
    """Each of its times says until when a fault lasts."""

    def __init__(self, world, name, app, skew=0):
        self.world, self.name, self.app, self.skew = world, name, app, skew
        self.store_returns = self.answers_return = self.killed_until = self.delayed_until = 0

    def start(self):
        self.supervisor = Supervisor(self)

    @property
    def actors(self):
        return [actor for actor in self.supervisor.actors if actor.alive]

    @property
    def is_busy(self):
        return any(actor.calling and actor.thaws <= self.world.now for actor in self.actors)

    def wall(self):
        return self.world.wall() + self.skew
