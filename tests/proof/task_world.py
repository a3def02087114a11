"""Two hosts work through one task's queue in simulated time, while some of its messages fail or kill their actor."""

import itertools
import random
from collections import Counter
from types import SimpleNamespace
from unittest import mock

from actors import App, RetryPolicy
from actors.durations import Now
from actors.messages.envelope import Envelope
from actors.protocol import run_table
from actors.protocol.actor_messages import ActorUpdate
from actors.protocol.orders import Orders
from actors.retry import SUCCEEDED, Outcome
from actors.tasks import consumer as tasks
from actors.tasks import prefetch
from actors.tasks.attempt import TaskAttempt
from actors.tasks.machine import SUSPECT_AFTER
from tests.proof import history, loop_world
from tests.proof.model_broker import Gate
from tests.proof.model_queue import Queue
from tests.proof.stories import EPOCH, Fault, World
from tests.proof.task_hosts import Supervisor

LENGTH, ATTEMPTS = 60, 3
_MIXES = (
    {"quick": 100, "crash": 4, "raise": 4, "slow": 1, "snooze": 1},
    {"quick": 10, "crash": 3, "raise": 5},
    {"quick": 200, "long": 1},
)
_SECONDS = {"slow": 2, "long": 25}
_KINDS = (
    *("kill_actor", "reset_links", "drop_actor", "silence_actor", "hold_gil", "reload", "pause", "refuse"),
    *("kill_supervisor", "cut_links"),
)


class Host:
    block = loop_world.Host.block

    def __init__(self, world, number):
        self.world, self.name = world, f"host{number}"
        self.up, self.down, self.cpu = Gate(), Gate(), Gate()
        self.start()

    def start(self):
        self.supervisor = self.world.supervisor(self)

    def clients(self):
        return [client for client in self.supervisor.clients() if client.alive]


class TaskWorld(World):
    supervisor = Supervisor

    def __init__(self, seed):
        super().__init__(seed)
        self.app, self.names, self.orders, self.concurrency = App("app"), itertools.count(), Orders(), 1 + seed % 2 * 2
        policy = RetryPolicy(ATTEMPTS, first=self.chance.choice((0, 0.1, 1.2)))
        self.task = self.app.task(lambda how: None, name="task", concurrency=self.concurrency, retry=policy)
        self.mark("task", job="task", attempts=ATTEMPTS, patience=20)  # the broker needs 15 s to give up on an actor
        self.broker, self.kinds, self.snoozed, self.killed = Queue(self), {}, set(), Counter()
        self.faults_found, self._idle_samples, self._calm_from = [], Counter(), 0
        self.hosts = [Host(self, number) for number in range(2)]
        mix = _MIXES[seed % 3]
        self._returns = SUSPECT_AFTER * (seed % 9 == 4)  # as if its messages had been through many crashes before
        for second in range(0, LENGTH, 2):
            count = self.chance.choice((1, 1, 3, 12 if "crash" in mix else 100))
            self.after(second, self._send, self.chance.choices(list(mix), list(mix.values()), k=count))
        self._sample()

    def wall(self):
        return EPOCH + self.now

    def judge_calm_story(self):
        """Checks what holds only if there were no faults."""
        if ids := self.broker.multiplied:
            self.faults_found.append(("multiplied", f"a crash left {ids} in the queue twice"))

    def _send(self, kinds, wait=None):
        wait = self.chance.choice((0, 0, 0, 6)) if wait is None else wait
        for how in kinds:
            self.kinds[id := f"message{next(self.names)}"] = how
            envelope = Envelope(b'{"how": "%s"}' % how.encode(), id, int(self.wall()), 1, wait and self.wall() + wait)
            self.mark("sent", job="task", id=id, later=wait)
            self.broker.enqueue(envelope.pack(), self._returns)

    def _sample(self):
        self.mark("backlog", job="task", depth=len(self.broker.ready) + self.broker.timers)
        self.after(2, self._sample)
        actors = [actor for host in self.hosts for actor in host.supervisor.actors if not actor.consumer.leaving]
        waiting = self.broker.ready or any(len(actor.consumer.job_queue.waiting) > self.concurrency for actor in actors)
        idle = [actor.id for actor in actors if not actor.runs.running() and waiting and self.now > self._calm_from]
        self._idle_samples = Counter({id: self._idle_samples[id] + 1 for id in idle})
        if any(count > 4 for count in self._idle_samples.values()):
            self.faults_found.append(("idle actor", f"{idle} ran nothing for 8 s while messages waited"))

    def handle(self, actor, worker, work, end):
        """Plays the handler."""
        id, run = work.run.id, f"run{next(self.names)}"
        how, seconds = self.kinds[id], _SECONDS.get(self.kinds[id], 0.001)
        where = {"host": actor.assignment.host, "pid": actor.id, "thread": worker}
        if work.run.attempt > 1 and how not in ("crash", "raise") and not self.killed[id]:
            self.faults_found.append(("innocent blamed", f"{id} did no harm, and has spent an attempt"))
        self._idle_samples.pop(actor.id, None)
        self.mark("start", run=run, job="task", id=id, attempt=work.run.attempt, **where)

        def finish():
            if how in ("crash", "raise"):
                self.mark("fail", run=run, how=how)
            if how == "crash":
                actor.parent.reap(actor)
            elif how == "raise" or (how == "snooze" and id not in self.snoozed):
                self.snoozed.add(id)
                self.mark("raised", run=run)
                end(Outcome("failed") if how == "raise" else Outcome("snoozed", wait=1), seconds)
            else:
                self.mark("end", run=run)
                end(SUCCEEDED, seconds)

        def tick():
            if actor.alive:
                self.mark("tick", run=run)

        for second in range(1, int(seconds)):
            self.after(second, tick)
        actor.later(seconds, finish)

    def inflict(self, fault):
        host, lasts = self.hosts[fault.host], fault.lasts
        actors = [actor for actor in host.supervisor.actors if actor.alive]
        match fault.kind:
            case "kill_actor" if actors:
                self.killed.update(run.id.decode() for run in actors[0].runs.running())
                host.supervisor.reap(actors[0])
                lasts = 0
            case "reset_links":
                for client in host.clients():
                    client.reconnect()
                lasts = 0
            case "drop_actor" | "hold_gil" if actors and (connection := actors[0].connection):
                self._drop(actors[0], connection, fault)
            case "silence_actor" if actors and (connection := actors[0].connection):
                # The actor gives up on the broker, which has missed its last acks and finds out later.
                connection.host = SimpleNamespace(up=Gate(), down=connection.host.down, cpu=connection.host.cpu)
                connection.host.up.shut()
                actors[0].later(0.5, lambda: actors[0].connection is connection and actors[0].reconnect())
                self.after(0.5 + lasts, connection.drop)
            case "reload" if actors:
                host.supervisor.tell(None, ActorUpdate(retire=True))
                host.supervisor.spawn()
            case "pause":
                self._give("pause")
                self.after(lasts, self._give, "resume")
            case "refuse":
                self.broker.refusals += 1
                self.after(lasts, lambda: setattr(self.broker, "refusals", self.broker.refusals - 1))
            case "kill_supervisor" if host.supervisor.alive:
                for client in host.clients():
                    client.end()
                self.after(lasts, host.start)
            case "cut_links":
                host.block([host.up, host.down], lasts)
        self._calm_from = max(self._calm_from, self.now + lasts)
        target = None if fault.kind in ("pause", "refuse") else host.name
        self.mark("fault", kind=fault.kind, target=target, ended=self.now + lasts, until=self.now + lasts + 2)

    def _drop(self, actor, connection, fault):
        """The broker gives up on an actor, which finds out later, and meanwhile runs on or stands still."""
        if fault.kind == "hold_gil":
            (gil := actor.host.cpu).shut()
            self.after(fault.lasts, gil.open)
        connection.on_close = lambda: None
        self.after(min(fault.lasts, 3) / 2, connection.drop)
        actor.later(fault.lasts + 0.05, lambda: actor.connection is connection and actor.reconnect())

    def _give(self, order):
        self.orders = self.orders.then(order, self.wall())
        for host in self.hosts:
            host.supervisor.tell(None, ActorUpdate(orders={"task": self.orders}))


def tell(seed):
    chance = random.Random(seed)
    if seed % 9 == 2:  # acks are lost over and over, in the thick of the quick tasks
        return [Fault(2.02 + 4 * turn, "silence_actor", turn % 2, 8) for turn in range(14)]
    if seed % 18 == 14:  # a long run's message comes again, as the first that an actor with one worker gets
        return [Fault(5 + 15 * turn, "reset_links", host, 0.1) for turn in range(4) for host in (0, 1)]
    kinds = _KINDS if seed % 4 == 0 else _KINDS[:-2]  # the last two open a window in which a task may repeat
    times = sorted(chance.uniform(2, LENGTH) + chance.choice((0, 0.004)) for _ in range(chance.choice((0, 4, 14))))
    times = [at // 2 * 2 + at % 0.05 if chance.random() < 0.5 else at for at in times]  # often in the thick of a batch
    return [Fault(at, chance.choice(kinds), chance.randrange(2), chance.choice((0.1, 1, 4, 12))) for at in times]


def live(seed, story, kind=TaskWorld):
    """Gives the broken promises, and the world. The window and the run table are small, so that they fill."""
    clocks = {"read_clocks": lambda: Now(world.wall(), world.now), "uptime": lambda: world.now}
    with (
        mock.patch.multiple(tasks, **clocks),
        mock.patch.object(TaskAttempt, "now", lambda _: world.wall()),
        mock.patch.object(prefetch, "MOST", 16),
        mock.patch.object(run_table, "finished_kept", lambda concurrency: 40),
    ):
        world = kind(seed)
        for fault in story:
            world.after(fault.at, world.inflict, fault)
        world.run_for(LENGTH + 20)
        for _ in range(30):
            if world.broker.depth or world.broker.timers:
                world.run_for(10)
        if not story:
            world.judge_calm_story()
    findings = history.check(world.history)
    for kind, detail in world.faults_found:
        findings.add(kind, detail)
    if world.broker.depth:
        findings.add("stuck message", f"{world.broker.depth} are still in the queue")
    return findings.violations, world
