"""The hosts of `stored_world.py`: the product's keeper, attempts and relay, each on a connection that can fail."""

import contextlib
import math
from collections import deque
from types import SimpleNamespace

from actors.broker.topology import Topology
from actors.errors import StoreUnavailable
from actors.process.calling import prepare
from actors.process.work_queue import JobQueue
from actors.protocol.actor_messages import UPKEEP
from actors.protocol.queries import Findings
from actors.retry import SUCCEEDED
from actors.store.database import Database
from actors.tracked import holders, joins
from actors.tracked.attempt import RowAttempt, ending_of, envelope_of
from actors.tracked.keeper import RunKeeper
from actors.tracked.upkeep import Upkeep
from supervisor.fleet import store_watch
from supervisor.fleet.relay import Relay
from tests.proof.threads import Event, Killed, Thread

POLL = 4  # slower than a supervisor's, to save steps, except while a dead actor's rows wait to be given back


class Remote(Database):
    """The store as one process reaches it. A transaction takes no time, so those of two processes never interleave."""

    def __init__(self, process, host):
        super().__init__(":memory:", lambda: None)
        self._process, self._host, self._world, self._db = process, host, host.world, host.world.db
        self._is_inside = False

    def execute(self, statement, *values):
        if self._is_inside:
            return self._db.execute(statement, *values)
        world, host = self._world, self._host
        if statement.startswith("update") and world.now < max(host.killed_until, host.delayed_until):
            self._be_late(statement, values)
        with self._request():
            return self._db.execute(statement, *values)

    def _be_late(self, statement, values):
        """The statement may be on its way when its sender dies or gives up, and take effect later."""
        world, host = self._world, self._host
        if world.chance.random() < (0.7 if "'running', owner" in statement else 0.3):  # a claim, or any other write
            world.after(world.chance.uniform(0.1, 4), self._db.execute, statement, *values)
            if world.now >= host.killed_until:
                raise StoreUnavailable("no answer")
            host.killed_until = 0
            world.fault("kill_actor" if isinstance(self._process, Actor) else "erase_host", host, 0)
            self._process.die()
            raise Killed

    @contextlib.contextmanager
    def transaction(self, **options):
        if self._is_inside:
            yield
            return
        with self._request(), self._db.transaction(**options):
            self._is_inside = True
            try:
                yield
            finally:
                self._is_inside = False

    @contextlib.contextmanager
    def _request(self):
        world, host = self._world, self._host
        world.sleep(world.chance.choice((0.001, 0.002, 0.02)))
        if world.now < host.store_returns:
            raise StoreUnavailable("down")
        yield
        if world.now < host.answers_return and world.chance.random() < 0.3:
            world.sleep(0.1)
            raise StoreUnavailable("no answer")


class Attempt(RowAttempt):
    host = ""

    def __init__(self, consumer, held):
        self._consumer, self._held, row = consumer, held, held.row
        ending = ending_of(row, self.now())
        super().__init__(consumer.job, JobQueue("", 0, 1), None, envelope_of(row), row.token, ending)
        self.bind(row)

    def now(self):
        return self._consumer.actor.host.wall()

    def store_time(self):
        return self._consumer.actor.world.now + self._consumer.clock_offset

    def changed(self, change, outcome, then):
        self._held.change = change
        self._consumer.ended(self._held)


class Consumer:
    """Stands for a tracked task's consumer and workers, towards the keeper."""

    leaving, progress, is_claiming, intake = False, "", False, SimpleNamespace(arrived=deque())

    def __init__(self, actor, job):
        self.actor, self.job, self.name = actor, job, job.name
        self.look_at, self.clock_offset, self.to_write, self.in_hand = math.inf, 0, deque(), {}
        self.room = self.free_workers = self._free = job.concurrency

    def tell(self, event, rows):
        event(rows)

    def wake_up(self):
        self.look_at = 0
        self.actor.keeper.nudge()

    def claimed(self, rows):
        self.is_claiming = False
        self.room = self.free_workers = self._free = self._free - len(rows)
        for held in rows:
            self.actor.after(held.wait, self._start, held)

    def _start(self, held):
        attempt = Attempt(self, held)
        if outcome := prepare(attempt) or attempt.begin() or attempt.known_outcome:
            attempt.finish(outcome)
        else:
            self.actor.world.handle(self.actor, attempt, lambda outcome: self._finish(attempt, outcome))

    def _finish(self, attempt, outcome):
        if outcome is SUCCEEDED:
            self.actor.known.finished.add(attempt.token)
        else:
            self.actor.known.ended[attempt.token] = attempt.ending_for(outcome)
        attempt.finish(outcome)

    def ended(self, held):
        self._free += 1
        self.to_write.append(held)
        if not self.is_claiming:
            self.room = self.free_workers = self._free
        if self.job.gate:
            self.look_at = 0
        self.actor.keeper.nudge()


class Actor:
    """One for all the jobs, as in a `group=`."""

    problem = ""

    def __init__(self, host):
        self.host, self.world, self.id = host, host.world, f"actor{next(host.world.names)}"
        self.alive, self.thaws, self.known, self._lease_ends = True, 0, Findings(), None
        self.store = SimpleNamespace(db=Remote(self, host))
        self.app, self.assignment = self.world.app, self
        self.lease_timer = self.supervisor = self.dispatcher = self.reporter = self
        self.keeper = RunKeeper(self, self)
        self.keeper._nudged = Event(self.world)
        self.consumers = {job.name: Consumer(self, job) for job in self.world.tracked}
        for consumer in self.consumers.values():
            self.keeper.add(consumer)
        self.world.threads.append((self, Thread(self, self._keep)))

    def _keep(self):
        try:
            self.keeper.run()
        except Exception as error:
            self.world.crashes.append(repr(error))
            self.die()

    def after(self, seconds, action, *args):
        def act():
            if self.alive and self.thaws > self.world.now:
                self.world.after(self.thaws - self.world.now, act)
            elif self.alive:
                action(*args)

        self.world.after(seconds, act)

    def set(self, _, ends):
        """The kernel timer, which no freeze holds up."""
        if ends and ends != self._lease_ends:
            self.world.after(ends - self.world.now, lambda: self._lease_ends == ends and self.die())
        self._lease_ends = ends

    def wake(self, jobs):
        self.world.wake(jobs)

    def die(self):
        if self.alive:
            self.alive = False
            self.host.supervisor.bury(self)

    def note_use(self, *_):
        pass

    note_failure = post = count = note_use


class Supervisor:
    """Does what `StoreWatch` does, and stands for its connection to the broker."""

    problem = ""

    def __init__(self, host):
        self.host, self.world, self.alive, self.thaws = host, host.world, True, 0
        self.nudged, self._db, self._dead = Event(self.world), Remote(self, host), deque()
        self._upkeep = Upkeep(self._db, "app")
        self._relay = Relay(self._db, Topology("app"), self, self.nudged.set, lambda _: None)
        self.world.threads.append((self, Thread(self, self._run)))
        self._start_actor()

    def _start_actor(self):
        if self.alive:
            self.actor = Actor(self.host)

    def die(self):
        self.host.vanish(1)

    def bury(self, actor):
        self._dead.append(actor)
        self.nudged.set()
        self.world.after(0.5, self._start_actor)

    def publish(self, route, message, on_receipt):
        self.world.after(0.01, self.world.broker_takes, self, route, message, on_receipt)

    def _run(self):
        while True:
            self.nudged.clear()
            with contextlib.suppress(StoreUnavailable):
                self._tend()
            self.nudged.wait(store_watch.POLL if self._dead else POLL)

    def _tend(self):
        world, db = self.world, self._db
        while self._dead:
            holders.release(db, "app", self._dead[0].id, world.terms, lambda _: self._dead[0].known)
            self._dead.popleft()
        news = self._upkeep.look(list(world.terms), POLL)
        self.tell(news.due)
        if news.has_joins:
            self.tell(sorted(joins.resolve(db, "app")))
        if news.has_holders:
            self.tell(self._upkeep.release_lapsed(world.terms, lambda _: Findings(), lambda: world.now))
        self._relay.step([], has_mail=news.has_mail)

    def tell(self, jobs):
        for job in jobs:
            self.nudged.set() if job == UPKEEP else self.actor.consumers[job].wake_up()


class Host:
    def __init__(self, world, name):
        self.world, self.name, self.skew = world, name, 0
        self.store_returns = self.answers_return = self.killed_until = self.delayed_until = 0
        self.start()

    @property
    def is_busy(self):
        actor = self.supervisor.actor
        return actor.alive and actor.thaws <= self.world.now and any(each.in_hand for each in actor.consumers.values())

    def wall(self):
        return self.world.wall() + self.skew

    def start(self):
        self.supervisor = Supervisor(self)

    def vanish(self, seconds):
        if self.supervisor.alive:
            self.supervisor.alive = self.supervisor.actor.alive = False
            self.world.after(seconds, self.start)
