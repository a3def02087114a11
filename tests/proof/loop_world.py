"""Three hosts run one loop with the product's state machine and reseeder, against the model broker."""

import itertools
import random

from actors.durations import Now
from actors.loops import machine as protocol
from actors.protocol.actor_messages import JobState
from actors.protocol.exit_reports import ExitReport, ExitReports
from actors.protocol.loop_record import Copy, Record, Timer
from actors.retry import SUCCEEDED, RetryPolicy
from actors.scheduling.plan import LoopRules
from actors.scheduling.schedules import Between, Every, Schedule
from supervisor.fleet.reseeding import Reseeder
from tests.proof import chaos_taps, history
from tests.proof.model_broker import Broker, Connection, Consumer, Gate
from tests.proof.stories import EPOCH, Fault, World

LEASE, PERIOD, LENGTH = 18, 2, 400
_CLIENT_NOTICES, _BROKER_NOTICES = 10, 15
_RUN_LENGTHS = ((0, 1), (0, 0, 1, 1, 1, 1, 1, 3, 3, 60), (1, 1, 12), (0, 0, 0, 60))  # in ticks of half a second
_HOST_OUT = ("half close", "kill host", "freeze", "cut", "cut up", "cut down", "erase host")
_DATA_LOSS = ("wipe", "delete queue", "purge")
_OTHERS = (
    "stick publishes",
    "kill actor",
    "reload",
    "reset links",
    "crash",
    "alarm",
    "lose timers",
    "replay",
    "step clocks",
    "erase all",
)


class Client:
    """Something on a host that keeps a connection."""

    def __init__(self, host):
        self.host, self.world, self.broker = host, host.world, host.world.broker
        self.alive, self.connection = True, None
        self.later(0.05, self._connect)

    def later(self, delay, action, *args):
        self.world.after(delay, self.host.cpu.admit, lambda: self.alive and action(*args))

    def _connect(self):
        if self.broker.outages or not (self.host.up.is_open and self.host.down.is_open):
            return self.later(0.3, self._connect)
        self.connection = Connection(self.broker, self.host, self.reconnect)
        return self.connected()

    def reconnect(self):
        if self.connection:
            self.connection.close()
            self.connection = None
            self.disconnected()
            self.later(self.world.chance.uniform(0, 0.5), self._connect)

    def end(self):
        self.alive = False
        if self.connection:
            self.connection.close()

    def disconnected(self):
        pass


class Actor(Client):
    def __init__(self, supervisor):
        super().__init__(supervisor.host)
        self.supervisor, self.id = supervisor, f"actor{next(self.world.names)}"
        self.exit_reports, self.consumer, self.wake = ExitReports(), None, None
        for exit_report in supervisor.exit_reports:
            self.exit_reports.add(exit_report)
        self.machine = protocol.LoopMachine(self.id, self.world.rules, self.exit_reports, self.world.chance.random)
        self.machine.learn(self.host.disk, self.now())
        self.lease_end = self.shown = None

    def now(self):
        return Now(self.host.wall(), self.world.now)

    def connected(self):
        def deliver(content, tag, redelivered):
            if consumer is self.consumer:
                self.receive(content, tag, redelivered)

        consumer = self.consumer = Consumer(self.connection, deliver, self.cancelled)
        self.connection.up(self.broker.subscribe, consumer)
        self.machine.subscribed(self.now())
        self.step()

    def cancelled(self):
        self.reconnect()

    def disconnected(self):
        self.consumer = None
        self.machine.unsubscribed(self.now())
        self.step()

    def receive(self, content, tag, redelivered):
        if isinstance(content, Copy):
            if content.by == self.id and chaos_taps.says_done(content):
                self.world.mark("stored", job="loop", id=content.record.run_id("loop"))
            self.machine.on_copy(content, tag, redelivered, self.now())
        else:
            self.machine.on_timer(content, tag, self.now())
        self.step()

    def step(self):
        machine = self.machine
        actions = machine.step(self.now(), worker_free=True)
        if machine.lease_end != self.lease_end:
            self.lease_end = machine.lease_end
            if self.lease_end:
                self.world.after(self.lease_end - self.world.now, self.meet_lease_end, self.lease_end)
        for action in actions:
            self.perform(action)
        if (shown := (machine.record, machine.awaited)) != self.shown or any(
            type(a) is protocol.Publish for a in actions
        ):
            self.shown = shown
            self.job_state()
        if machine.left:
            self.supervisor.reap(self)
        elif self.connection and machine.wake != self.wake:
            self.wake = machine.wake
            self.later(machine.wake - self.world.now + 1e-6, self.woken, self.wake)

    def woken(self, wake):
        if wake == self.wake:
            self.wake = None
            self.step()

    def perform(self, action):
        connection, consumer, broker = self.connection, self.consumer, self.broker
        match action:
            case protocol.Start(record, due, _):
                run = f"run{next(self.world.names)}"
                self.world.mark(
                    "start",
                    run=run,
                    job="loop",
                    id=record.run_id("loop"),
                    host=self.host.name,
                    pid=self.id,
                    wall=self.host.wall(),
                    due=due,
                )
                self.work(run, self.world.chance.choice(self.world.run_lengths))
            case _ if not consumer:
                pass
            case protocol.Publish() if connection.stuck:
                pass
            case protocol.Publish(copy):
                connection.up(broker.publish, copy, lambda: connection.down(self.cancelled))
            case protocol.Ack(tag):
                connection.up(consumer.unacknowledged.pop, tag)
            case protocol.SetTimer(timer, timer_queue):
                connection.up(broker.set_timer, timer, timer_queue)
            case "reconnect" if broker.alarm.is_open:
                self.later(0, self.cancelled)
            case "resubscribe" | "unsubscribe":
                self.consumer = None
                connection.up(broker.unsubscribe, consumer)
                if action == "resubscribe":
                    self.later(0, lambda: self.connection is connection and self.connected())

    def work(self, run, ticks):
        self.world.mark("tick" if ticks else "end", run=run)
        if ticks:
            self.later(0.5, self.work, run, ticks - 1)
        else:
            self.later(0.001, lambda: (self.machine.finished(SUCCEEDED, self.now()), self.step()))

    def meet_lease_end(self, lease_end):
        if self.alive and lease_end == self.lease_end:
            if not self.world.was_disturbed(self.host, LEASE):
                self.world.mark("needless kill")
            self.supervisor.reap(self, "lost")

    def job_state(self):
        machine = self.machine
        job_state = JobState(
            "loop", self.id, "", "", "", machine.active, machine.record, machine.awaited, machine.next_run(self.now())
        )
        self.supervisor.later(0.01, self.supervisor.hear, job_state, True)
        if self.connection and (machine.active or machine.running):
            self.mirror(job_state)

    def mirror(self, job_state):
        self.connection.up(self.broker.broadcast, job_state)


class Supervisor(Client):
    def __init__(self, host):
        super().__init__(host)
        self.reseeder, self.exit_reports, self.untold, self.actors = Reseeder(), ExitReports(), [], []
        for id in host.actor_list:
            self.report_exit(ExitReport(id=id, at=host.wall()))
        host.actor_list = []
        self.spawn()
        self.tick()

    def spawn(self):
        self.actors.append(actor := Actor(self))
        self.host.actor_list.append(actor.id)

    def reap(self, actor, blame=None):
        actor.end()
        running = actor.machine.running
        blames = {running.token("loop"): blame} if running and blame else {}

        def notice():
            self.actors.remove(actor)
            self.host.actor_list.remove(actor.id)
            self.report_exit(ExitReport(id=actor.id, at=self.host.wall(), blames=blames))
            if not self.actors:
                self.spawn()

        self.later(0.02, notice)

    def report_exit(self, exit_report):
        self.untold.append(exit_report)
        self.hear(exit_report)

    def connected(self):
        self.connection.listener = self.hear
        self.connection.up(self.broker.broadcast, "ask")

    def tick(self):
        if self.connection:
            for _, due, _ in self.reseeder.take_lost(self.world.now):
                self.connection.up(self.broker.publish, Timer(due))
            while self.untold:
                self.connection.up(self.broker.broadcast, self.untold.pop())
        self.later(0.4, self.tick)

    def hear(self, heartbeat, own=False):
        record = self.host.disk
        if heartbeat == "ask":
            return self.connection and self.answer()
        if isinstance(heartbeat, ExitReport):
            self.exit_reports.add(heartbeat)
            self.reseeder.forget(heartbeat.id)
        elif isinstance(heartbeat, Record):
            record = heartbeat
        elif own or all(heartbeat.actor != actor.id for actor in self.actors):
            record = heartbeat.record
            self.reseeder.hear(heartbeat, self.world.now, own=own)
        if exit_report := self.exit_reports.of_actor(record.runner):
            record = record.after("loop", exit_report)
        self.host.disk = max(self.host.disk, record, key=lambda each: each.rank)
        for actor in [actor for actor in self.actors if actor.alive]:
            if isinstance(heartbeat, ExitReport):
                actor.exit_reports.add(heartbeat)
            elif isinstance(heartbeat, JobState) and heartbeat.actor == actor.id:
                continue
            elif isinstance(heartbeat, JobState) and heartbeat.active:
                actor.machine.hear_active(actor.now(), is_up_to_date=heartbeat.record.rank >= self.host.disk.rank)
            actor.machine.learn(self.host.disk, actor.now())
            actor.step()
        return None

    def answer(self):
        self.connection.up(self.broker.broadcast, self.host.disk)


class Host:
    def __init__(self, world, number):
        self.world, self.name, self.skew = world, f"host{number}", world.chance.uniform(-0.3, 0.3)
        self.up, self.down, self.cpu = Gate(), Gate(), Gate()
        self.disk, self.actor_list = Record(), []
        self.supervisor = Supervisor(self)

    def wall(self):
        return EPOCH + self.world.now + self.skew

    def clients(self):
        return [client for client in (self.supervisor, *self.supervisor.actors) if client.alive]

    def kill(self, lasts, *, erase):
        if self.supervisor.alive:
            for client in self.clients():
                client.end()
            self.world.after(lasts, self.cpu.admit, lambda: setattr(self, "supervisor", Supervisor(self)))
        if erase:
            self.disk, self.actor_list = Record(), []

    def block(self, gates, lasts):
        for gate in gates:
            gate.shut()
            self.world.after(lasts, gate.open)
        for client in self.clients():
            if (connection := client.connection) and lasts > _CLIENT_NOTICES and self.down in gates:
                client.later(_CLIENT_NOTICES, lambda c=client, was=connection: c.connection is was and c.reconnect())
        for connection in self.world.broker.connections:
            if connection.host is self and lasts > _BROKER_NOTICES and gates != [self.down]:
                self.world.after(_BROKER_NOTICES, connection.drop)


class LoopWorld(World):
    def __init__(self, seed):
        super().__init__(seed)
        slots = Between(PERIOD) if seed % 3 == 0 else Every(PERIOD)
        self.rules = LoopRules("loop", Schedule(slots), RetryPolicy(1000, factor=1), LEASE)
        self.mark("loop", job="loop", **{"between" if seed % 3 == 0 else "every": PERIOD})
        self.names, self.broker, self.inflicted = itertools.count(), Broker(self), []
        self.run_lengths = self.chance.choice(_RUN_LENGTHS)
        self.hosts = [Host(self, number) for number in range(3)]

    def was_disturbed(self, host, within):
        """Whether any fault could have kept this host's echoes away for long."""
        send_update = ("kill actor", "reload", "lose timers", "replay", "step clocks")
        recent = [
            fault
            for fault, at in self.inflicted
            if at + fault.lasts > self.now - within and fault.kind not in send_update
        ]
        return any(fault.kind != "crash" or fault.lasts > 3 for fault in recent) or len(recent) > 1

    def _write_down(self, fault, host, actors):
        """Under the chaos run's name for it. The checker knows no others, and they excuse nothing."""
        entry = {"kind": fault.kind, "target": host.name, "ended": self.now + fault.lasts}
        match fault.kind:
            case "kill actor":
                entry |= {"kind": "kill_actor", "ended": self.now, "pids": [actor.id for actor in actors[:1]]}
            case "kill host" | "erase host":
                entry |= {"kind": "kill_supervisor"}
            case "erase all":
                entry |= {"kind": "erase_host", "target": None}
            case "freeze":
                entry |= {"kind": "freeze_host"}
            case "cut" | "cut up" | "cut down" | "half close":
                entry |= {"kind": "cut_links"}
            case "reset links":
                entry |= {"kind": "reset_links", "ended": self.now}
            case "stick publishes":
                entry |= {"kind": "silence_actor", "ended": self.now + protocol.ECHO_PATIENCE}
            case "crash" | "wipe":
                entry |= {"kind": "kill_broker", "target": None, "only_node": True}
            case "alarm":
                entry |= {"target": None}
            case "delete queue":
                entry |= {"kind": "delete_loop", "target": None, "ended": self.now}
        self.mark("fault", **entry)

    def inflict(self, fault):
        host, broker = self.hosts[fault.host], self.broker
        actors = [actor for actor in host.supervisor.actors if actor.alive]
        self.inflicted.append((fault, self.now))
        self._write_down(fault, host, actors)
        match fault.kind:
            case "kill actor" if actors:
                host.supervisor.reap(actors[0], "died")
            case "reload" if actors:
                host.supervisor.spawn()
                for actor in actors:
                    actor.later(0.2, lambda actor=actor: (actor.machine.leave(), actor.step()))
            case "kill host" | "erase host":
                host.kill(fault.lasts, erase=fault.kind == "erase host")
            case "erase all":
                for each in self.hosts:
                    each.kill(fault.lasts, erase=True)
            case "freeze" | "cut" | "cut up" | "cut down":
                gates = {
                    "freeze": [host.cpu],
                    "cut": [host.up, host.down],
                    "cut up": [host.up],
                    "cut down": [host.down],
                }
                host.block(gates[fault.kind], fault.lasts)
            case "reset links" | "half close":
                if fault.kind == "half close":  # only the broker knows
                    host.block([host.up, host.down], fault.lasts)
                for connection in [each for each in broker.connections if each.host is host]:
                    connection.drop()
            case "stick publishes" if actors and actors[0].connection:
                actors[0].connection.stuck = True
            case "crash" | "wipe":
                broker.crash(fault.lasts, wipe=fault.kind == "wipe")
            case "alarm":
                broker.alarm.shut()
                self.after(fault.lasts, broker.alarm.open)
            case "delete queue":
                broker.delete_queue()
            case "purge":
                broker.purge()
            case "lose timers":
                broker.timers.clear()
            case "replay":
                broker.replay()
            case "step clocks":
                for each in self.hosts:
                    each.skew += 3600 if fault.host else -3600


def tell(seed):
    """A story of overlapping faults, short of losing the broker's data and most hosts' copies together."""
    chance, story, at = random.Random(seed), [], 10 + random.Random(~seed).random()
    if seed % 3 == 2:  # one kind of fault over and over, in calm weather
        kind, lasts = chance.choice(
            (("kill actor", 0), ("cut up", 30), ("freeze", 30), ("lose timers", 0), ("crash", 1))
        )
        return [Fault(at + 70.3 * turn, kind, turn % 3, lasts) for turn in range(9)]
    if seed % 12 in (3, 4):
        return _deposed(chance, at)
    if seed % 12 == 6:
        return _stale_hosts(chance, at)
    length = chance.choice((11, 30, LENGTH))
    while at < length:
        kind = chance.choice(_HOST_OUT + _DATA_LOSS + _OTHERS)
        fault = Fault(at, kind, chance.randrange(3), chance.choice((0.1, 1, 2, 5, 12, 17, 45)))
        if _is_promised([*story, fault]):
            story.append(fault)
        at += chance.choice((0.001, 0.02, 0.5, 2, 6, 15, 60))
    return story


def _deposed(chance, at):
    """Hosts lose their place without knowing it, and go on deciding. Their successors may then be cut off."""
    story = []
    for _ in range(9):
        at += chance.uniform(40, 50)
        host, lasts = chance.randrange(3), chance.uniform(4.5, 7)
        if chance.random() < 0.7:
            story.append(Fault(at, "freeze", host, lasts - 1))
        story.append(Fault(at, "half close", host, lasts))
        if chance.random() < 0.7:
            story += [Fault(at + lasts + 1, "half close", other, 12) for other in range(3) if other != host]
    return story


def _stale_hosts(chance, at):
    """A host misses some runs, and is back by the time that the broker returns with no data."""
    story = []
    for turn in range(6):
        at += chance.uniform(50, 60)
        story += [Fault(at, "kill host", turn % 3, 12), Fault(at + 9, "wipe", 0, 12)]
    return story


def _is_promised(story):
    for loss in (fault for fault in story if fault.kind in _DATA_LOSS):
        start, end = loss.at, loss.at + loss.lasts
        for _ in range(2):  # while the broker is away, no host's copy catches up
            for away in (each for each in story if each.kind in ("crash", "wipe", "alarm")):
                if away.at < end + 10 and away.at + away.lasts > start - 10:
                    start, end = min(start, away.at), max(end, away.at + away.lasts)
        near = [each for each in story if each.at < end + 10 and each.at + each.lasts > start - 10]
        if len({each.host for each in near if each.kind in _HOST_OUT}) > 1 or any(
            each.kind == "erase all" for each in near
        ):
            return False
    return True


def live(seed, story):
    """Gives the broken promises, and the world."""
    world = LoopWorld(seed)
    start = world.now
    for fault in story:
        world.after(fault.at, world.inflict, fault)
    world.run_for(max((fault.at + fault.lasts for fault in story), default=0) + 80)
    world.mark("calm", since=world.now - 10)
    for fault in story:  # a known death must not cost a lease
        alone = all(
            other is fault or other.at + other.lasts < fault.at - 50 or other.at > fault.at + 7 for other in story
        )
        if fault.kind == "kill actor" and alone:
            world.history.append({"what": "calm", "since": start + fault.at + 0.1, "t": start + fault.at + 6})
    findings = history.check(world.history)
    if any(entry["what"] == "needless kill" for entry in world.history):
        findings.add("needless kill", "a runner that could reach the broker was killed at its lease")
    return findings.violations, world
