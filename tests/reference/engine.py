"""The adapter: the only file here that knows the engine's insides. It runs the real engine with no broker or thread.

`Store(location)` is opened once, and serves many stories. `Engine(store, workers)` empties it, and serves one:

    connect(app)            has the app's sends and questions go to this engine
    transaction(commit)     a context that gives a user's connection to the store's database
    load(host, app)         starts or reloads a host. It raises `UsageError` if the release is refused
    work(host)              lets the host's actors that have been woken take messages, claim rows and start workers
    upkeep(host)            one round of the supervisor's poll: due work, joins, the outbox, lapsed leases, pruning
    next_look()             when the engine next wants `work` to be called
    kill(host, job)         the job's actors die, and their supervisor frees what they held
    vanish(host)            all of the host's actors die, and nobody is told
    command(app, *words)    an operator's command. It gives the command's JSON
    warnings(host)          what makes `status` unhealthy, or has for a moment
    records()               how many keys and `once` records the store holds

A run is a worker (`workers.py`) that calls the real handler, which sleeps on the story's clock. When the handler
ends, the worker stores the ending. An actor claims no more rows than it has free workers.

It stands in for the threads around the engine, so it tests neither those nor two transactions at once. Jobs never
sleep, runs are never stopped by force, and dead letters are thrown away.
"""

import argparse
import contextlib
import contextvars
import functools
import importlib
import io
import itertools
import json
import math
from collections import defaultdict
from types import SimpleNamespace
from unittest import mock

from actors.broker.messages import LETTER, LETTER_2, Envelope
from actors.broker.topology import EVENTS
from actors.jobs import SpareLine, Task
from actors.process.calling import call, prepare
from actors.process.work_queue import JobQueue
from actors.protocol.actor_messages import UPKEEP
from actors.protocol.exit_reports import ExitReport, ExitReports
from actors.protocol.queries import Findings
from actors.retry import SUCCEEDED
from actors.spare_line.passes import Passes
from actors.store import keys, sql
from actors.store import store as real
from actors.store.claims import Claims
from actors.tasks.attempt import Attempt
from actors.tracked import census, holders, inbox, intake, joins, outbox
from actors.tracked.attempt import RowAttempt, ending_of, envelope_of
from actors.tracked.claimer import Claimer
from actors.tracked.upkeep import Upkeep
from supervisor import command_line
from supervisor.fleet.health import store_warnings
from supervisor.fleet.store_watch import POLL

APP = "story"
_JOB_QUEUE = JobQueue("", 0, 1)
_BETWEEN_CLAIMS = 0.005
_REVIEW_EVERY = 0.4
_PRUNE_EVERY = 10
_LOOK_AT_LEASES = 10  # real hosts look each second, which would only make stories slower
_POSTGRES_NOW = sql.translate("NOW", postgres=True, clock=float)


class Store:
    """One connection, which all hosts share. While it is entered, the store's clock is the story's."""

    def __init__(self, location=":memory:"):
        self.real = real.Store(location, APP)
        self.db = self.real.db
        self.engine = None
        self._exits = contextlib.ExitStack()

    def __enter__(self):
        self._exits.callback(self.real.close)
        self.real.identity()
        if self.db.is_postgres:
            import psycopg

            self.users = self._exits.enter_context(psycopg.connect(self.db.location, autocommit=True))
            names = "select tablename from pg_tables where tablename ~ '^perennial_'"
        else:
            self.users = self.db._connection._connection
            self.users.create_function("story_clock", 0, self._now)
            names = "select name from sqlite_master where type = 'table'"
        self._tables = [name for (name,) in self.db.execute(names) if name != "perennial_store"]
        self._translate = sql.translate
        for target, stand_in in self._stand_ins().items():
            self._exits.enter_context(mock.patch(target, stand_in))
        return self

    def __exit__(self, *_):
        self._exits.close()

    def _stand_ins(self):
        """The store's clock, and what the commands would ask of the broker and the supervisors."""
        found = {
            "actors.store.sql.translate": self._with_our_clock,
            "actors.tracked.transactions.translate": self._with_our_clock,
            "supervisor.commands.running_app.find": lambda arguments: (arguments.app, arguments.app.spec()),
            "supervisor.commands.runs.LetterRows": lambda *_: SimpleNamespace(remove_outdated=lambda: None),
            "supervisor.commands.purge.Fleet": lambda _: SimpleNamespace(connection=self.engine.broker, ask=list),
            "supervisor.commands.purge.count_timers": lambda *_: 0,
            "supervisor.commands.purge.trials": SimpleNamespace(purge=_Broker.purge),
        }
        for command in "runs", "schedules", "purge":
            found[f"supervisor.commands.{command}.open_store"] = lambda _: self.db
            found[f"supervisor.commands.{command}.wake"] = lambda _, jobs: self.engine.wake([UPKEEP, *jobs])
        return found

    def _now(self):
        return self.engine.now()

    def _with_our_clock(self, statement, *, postgres, clock):
        if postgres:
            text = self._translate(statement, postgres=True, clock=clock)
            return text.replace(_POSTGRES_NOW, f"cast({self._now()!r} as float8)")
        return self._translate(statement.replace("NOW", "story_clock()"), postgres=False, clock=clock)

    def empty(self):
        for table in self._tables:
            self.db.execute(f"delete from {table}")


class _Broker:
    """Keeps each queue in order. A timer is a message that is not yet due."""

    def __init__(self, now):
        self.queues = defaultdict(list)  # of (due, message, ending)
        self.bindings = defaultdict(set)
        self._now = now

    def publish(self, route, message):
        if message.type not in (LETTER, LETTER_2):
            due = Envelope.unpack(message, self._now()).due
            for queue in self.bindings[route.key] if route.exchange == EVENTS else [route.key]:
                self.queues[queue].append((max(due, self._now()), message, None))

    def take(self, queue, most=None):
        taken = sorted((each for each in self.queues[queue] if each[0] <= self._now()), key=lambda each: each[0])[:most]
        for each in taken:
            self.queues[queue].remove(each)
        return taken

    def count(self, queue):
        return sum(due <= self._now() for due, _, _ in self.queues[queue]), 0

    def purge(self, queue):
        return len(self.take(queue))

    def next_timer(self):
        return min((due for queue in self.queues.values() for due, *_ in queue if due > self._now()), default=math.inf)


class Engine:
    def __init__(self, store, workers):
        store.engine = self
        self.workers = workers
        self.now = self.monotonic = workers.clock
        self.shared = store
        self.db = store.db
        self.broker = _Broker(self.now)
        self.exit_reports = ExitReports()
        self.numbers = itertools.count()
        self.hosts = {}
        self._vanished = set()  # the actors whose leases have yet to lapse
        store.empty()

    # As the apps' `Destination` and `StoreAccess`

    def send(self, messages):
        for route, message in messages:
            self.broker.publish(route, message)

    def store(self, app):
        return self

    def use(self, function):
        return function(self.db)

    def wake(self, jobs):
        for host in self.hosts.values():
            host.is_nudged |= UPKEEP in jobs
            for actor in host.actors:
                if actor.job.name in jobs:
                    actor.look_at = 0

    def settle(self, job, mark, keep):
        inbox.settle(self.db, APP, job, [mark], keep)

    def within(self, transaction, script, wake=()):
        """Wakes nobody, as with a bare connection, so the poll has to find the work."""
        return script

    # The interface

    def connect(self, app):
        app.destination = self

    @contextlib.contextmanager
    def transaction(self, commit=True):
        connection = self.shared.users
        connection.execute("begin")
        try:
            yield connection
        except BaseException:
            connection.execute("rollback")
            raise
        connection.execute("commit" if commit else "rollback")

    def load(self, host, app):
        spec = app.spec()
        supervisor = self.hosts.setdefault(host, _Host(self.db))
        supervisor.jobs = spec.jobs
        supervisor.is_nudged = True
        for actor in supervisor.actors:
            actor.is_leaving = True
        for job in app.jobs.values():
            supervisor.actors.append(self._new_actor(host, job))
            if isinstance(job, Task) and job.event:
                self.broker.bindings[job.event].add(job.route.key)

    def _new_actor(self, host, job):
        kind = _LineActor if isinstance(job, SpareLine) else _TrackedActor if job.is_tracked else _PlainActor
        return kind(self, host, job)

    def staying(self, job):
        """The job's actors that take new work, on all hosts."""
        actors = (actor for host in self.hosts.values() for actor in host.actors)
        return [actor for actor in actors if actor.job.name == job and not actor.is_leaving]

    def work(self, host):
        supervisor = self.hosts[host]
        if supervisor.is_nudged or self.now() >= supervisor.look_at:
            self.upkeep(host)
        for actor in supervisor.actors:
            if not actor.is_leaving:
                actor.work()
            actor.review()

    def next_look(self):
        times = [self.broker.next_timer()]
        for host in self.hosts.values():
            times.append(0 if host.is_nudged else host.look_at)
            times += [actor.next_look() for actor in host.actors if not actor.is_leaving]
        return min(times)

    def upkeep(self, host):
        supervisor, now = self.hosts[host], self.now()
        news = supervisor.upkeep.look(list(supervisor.terms), POLL)
        supervisor.is_nudged = news.has_joins or news.has_mail
        for actor in supervisor.actors:
            if actor.job.name in news.due:
                actor.look_at = 0
        if news.has_joins:
            self.wake(joins.resolve(self.db, APP))
        if news.has_mail:
            self._relay(supervisor)
        if self._vanished:
            self._release_lapsed(supervisor)
        supervisor.look_at = now + _LOOK_AT_LEASES if self._vanished else math.inf
        if now >= supervisor.prune_at:
            supervisor.prune_at = now + _PRUNE_EVERY
            while supervisor.upkeep.prune():
                pass
            for actor in supervisor.actors:
                actor.prune_keys()

    def _relay(self, supervisor):
        entries = outbox.take(self.db, APP, 200)
        for entry in entries:
            self.send(entry.messages(supervisor.actors[-1].job.app.topology, {}, [], self.now()))
        count = census.take(self.db, APP, [])  # a supervisor goes on counting while it waits for the confirms
        count.jobs = {}
        supervisor.passing_warnings += store_warnings(count, supervisor.jobs)
        outbox.remove(self.db, entries)

    def _release_lapsed(self, supervisor):
        for host in self.hosts.values():
            for actor in host.actors:
                actor.renew()
        self.wake(supervisor.upkeep.release_lapsed(supervisor.terms, lambda _: Findings(), self.now))
        self._vanished &= {holder.owner for holder in holders.look(self.db, APP)}

    def kill(self, host, job):
        supervisor = self.hosts[host]
        for actor in [actor for actor in supervisor.actors if actor.task.name == job]:
            report = actor.exit_report()
            self.exit_reports.add(report)
            actor.die(report)
            ended = {token: ending for token in report.blames if (ending := report.ending(token))}
            known = Findings(finished=actor.finished, ended=ended, alone=set(report.blames))
            holders.release(self.db, APP, actor.id, supervisor.terms, lambda _, known=known: known)
            supervisor.actors.remove(actor)
            if not actor.is_leaving:
                supervisor.actors.append(self._new_actor(host, actor.job))
        supervisor.is_nudged = True

    def vanish(self, host):
        for actor in self.hosts.pop(host).actors:
            actor.die(None)
            self._vanished.add(actor.id)
        for supervisor in self.hosts.values():
            supervisor.is_nudged = True

    def command(self, app, *words):
        defaults = argparse.Namespace(**command_line._DEFAULTS)
        arguments = _parser().parse_args([APP, *words, "--json"], defaults)
        arguments.app = app
        module, _, function = arguments.run.partition(".")
        with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(io.StringIO()):
            getattr(importlib.import_module(f"supervisor.commands.{module}"), function)(arguments)
        return json.loads(output.getvalue())

    def warnings(self, host):
        supervisor = self.hosts[host]
        lasting = store_warnings(census.take(self.db, APP, list(supervisor.terms)), supervisor.jobs)
        return supervisor.passing_warnings + lasting

    def records(self):
        """By job. The inbox also has a record for each letter that `runs retry` could not remove, with no broker."""
        once = "select job, count(*) from perennial_inbox where substr(mark, 1, 8) <> 'revived ' group by job"
        return {
            "once": dict(self.db.execute(once)),
            "keys": dict(self.db.execute("select job, count(*) from perennial_keys group by job")),
        }


_parser = functools.cache(command_line._parser)


class _Host:
    def __init__(self, db):
        self.upkeep = Upkeep(db, APP)
        self.jobs = []
        self.actors = []
        self.is_nudged = False
        self.look_at = math.inf
        self.prune_at = 0
        self.passing_warnings = []

    @property
    def terms(self):
        return {job.name: holders.Terms(job.keep_runs, job.sharers) for job in self.jobs if job.is_tracked}


class _Actor:
    def __init__(self, engine, host, job):
        self.engine = engine
        self.host = host
        self.job = job
        self.task = getattr(job, "handler", job)
        self.id = f"actor-{next(engine.numbers)}"
        self.now = self.uptime = engine.now
        no_lease_timer = SimpleNamespace(set=lambda *_: None)
        self.claims = Claims(engine.shared.real, self.id, engine.exit_reports, no_lease_timer, self.now, self.now)
        self.claims.on_letter = lambda: engine.wake([UPKEEP])
        self.is_leaving = False
        self.is_dead = False
        self.look_at = 0
        self.workers = {}  # with what each has taken
        self.set_aside = 0  # workers that wait for a key, and so leave room for others
        self.calling = set()  # the attempts whose handlers are running
        self.finished = set()

    @property
    def room(self):
        return self.job.concurrency - len(self.workers) + self.set_aside

    def start(self, function, taken=None):
        def run():
            function()
            del self.workers[worker]

        worker = self.engine.workers.start(self.host, run)
        self.workers[worker] = taken

    def execute(self, attempt):
        """Gives the outcome, which it has not yet stored."""
        if outcome := prepare(attempt) or attempt.begin() or attempt.known_outcome:
            return outcome
        self.calling.add(attempt)
        outcome = contextvars.copy_context().run(call, self.job.app, attempt, None)
        if self.is_dead:
            raise self.engine.workers.current.GreenletExit
        self.calling.remove(attempt)
        return outcome

    def execute_when_key_is_free(self, new_attempt):
        while (outcome := self.execute(attempt := new_attempt())).kind == "postponed":
            self.set_aside += 1
            self.look_at = 0
            self.engine.workers.sleep(_LOOK_AT_LEASES if self._may_wait_for_a_lease(attempt) else 1)
            self.set_aside -= 1
            for other in self.engine.hosts.values():
                for actor in other.actors:
                    actor.claims.renew()
        attempt.finish(outcome)

    def _may_wait_for_a_lease(self, attempt):
        actors = (actor for host in self.engine.hosts.values() for actor in host.actors)
        return not any(actor.claims.holds(self.task.name, attempt.run.key) for actor in actors)

    def exit_report(self):
        blame = "died" if len(self.calling) == 1 else "suspect"
        return ExitReport(
            id=self.id,
            at=self.now(),
            cause="it was killed",
            blames={attempt.token: blame for attempt in self.calling},
            ids={attempt.token: attempt.run.id for attempt in self.calling},
            keys={attempt.token: attempt.run.key for attempt in self.calling if attempt.run.key},
        )

    def die(self, report):
        self.is_dead = True
        for worker in list(self.workers):
            self.engine.workers.kill(worker)

    def prune_keys(self):
        if self.job is self.task and self.task.once_per and not self.is_leaving:
            store = self.claims.store
            lines = [job for job in self.job.app.jobs.values() if getattr(job, "handler", None) is self.task]
            horizons = [cursor.horizon if (cursor := store.cursor(line.name)) else 0 for line in lines]
            store.prune(self.task.name, keys.prune_before(self.now(), self.task.keep_keys, horizons), 2000)

    def next_look(self):
        return math.inf

    def review(self):
        pass

    def renew(self):
        pass


class _TrackedActor(_Actor):
    def __init__(self, engine, host, job):
        super().__init__(engine, host, job)
        self.claimer = Claimer(engine.db, job, self.id)
        self.arrived = []
        self.in_hand = {}
        self.cancelled = set()
        self.review_at = 0
        self.renew()

    def renew(self):
        holders.renew(self.engine.db, APP, self.id, keys.LEASE)

    def next_look(self):
        return 0 if self.arrived else self.look_at if self.room > 0 else math.inf

    def work(self):
        self._take_in()
        if self.room <= 0 or self.now() < self.look_at:
            return
        room = self.room
        found = self.claimer.claim(room, room)
        self.look_at = 0 if len(found.rows) == room else max(found.next_due, found.now + _BETWEEN_CLAIMS)
        for row, start in found.rows:
            self.in_hand[row.id] = None
            self.start(functools.partial(self._run, row, start))
        self._pass_on_wake_ups()

    def _take_in(self):
        """The broker deals a queue's messages to its consumers in turn, and each stores its own."""
        if self.engine.broker.queues[self.job.route.key]:
            consumers = [actor for actor in self.engine.staying(self.job.name) if isinstance(actor, _TrackedActor)]
            for (_, message, _), actor in zip(self.engine.broker.take(self.job.route.key), itertools.cycle(consumers)):
                actor.arrived.append(message)
        if self.arrived:
            intake.store(self.engine.db, APP, self.job.name, self.arrived, self.id, self.now())
            self.arrived = []
            self.look_at = 0

    def _run(self, row, start):
        if start > self.now():
            self.engine.workers.sleep(start - self.now(), is_about_to_call=True)
        self.execute_when_key_is_free(lambda: _RowAttempt(self, row))

    def write(self, row, change):
        lanes = {key for key in (row.key, change and change.key) if key is not None}
        self.claimer.write([] if change else [row.id], [change] if change else [], lanes)
        del self.in_hand[row.id]
        self.cancelled.discard(row.id)
        self.look_at = 0
        self._pass_on_wake_ups()

    def _pass_on_wake_ups(self):
        self.engine.wake(self.claimer.to_wake)
        self.claimer.to_wake = set()

    def review(self):
        if self.in_hand and self.now() >= self.review_at:
            self.review_at = self.now() + _REVIEW_EVERY
            self.cancelled.update(self.claimer.review(self.in_hand))
            for id in self.cancelled:
                if self.in_hand[id]:
                    self.in_hand[id].run._cancelled = True


class _RowAttempt(RowAttempt):
    def __init__(self, actor, row):
        self._actor = actor
        self.host = actor.id
        self.now = self.store_time = actor.now
        super().__init__(actor.job, _JOB_QUEUE, actor.claims, envelope_of(row), row.token, ending_of(row, actor.now()))
        self.bind(row)
        self.run._cancelled = row.id in actor.cancelled
        actor.in_hand[row.id] = self

    def draw(self):
        return 0.5

    def changed(self, change, outcome, then):
        if outcome is SUCCEEDED and self.result is None:
            self._actor.finished.add(self.token)
        self._actor.write(self.row, change)


class _PlainActor(_Actor):
    def next_look(self):
        return 0 if self.room > 0 and self.engine.broker.count(self.job.route.key)[0] else math.inf

    def work(self):
        for _, message, ending in self.engine.broker.take(self.job.route.key, max(0, self.room)):
            new_attempt = functools.partial(_Delivery, self, Envelope.unpack(message, self.now()), ending)
            self.start(functools.partial(self.execute_when_key_is_free, new_attempt), message)

    def die(self, report):
        for message in self.workers.values():
            token = Envelope.unpack(message, self.now()).token_for(self.job.name)
            self.engine.broker.queues[self.job.route.key].append((0, message, report and report.ending(token)))
        super().die(report)


class _Delivery(Attempt):
    def __init__(self, actor, envelope, ending):
        self._actor = actor
        self.host = actor.id
        self.now = actor.now
        super().__init__(actor.job, _JOB_QUEUE, actor.claims, envelope, envelope.token_for(actor.job.name), ending)

    def draw(self):
        return 0.5

    def end(self, outcome, then, next):
        if isinstance(next, Envelope):
            self._actor.engine.broker.publish(self.job.route, next.pack())


class _LineActor(_Actor):
    """Also the `Runner` of its passes. In place of the line's lease, the first of the line's actors has it."""

    def __init__(self, engine, host, job):
        super().__init__(engine, host, job)
        self._passes = Passes(job, self.claims, engine.exit_reports, SimpleNamespace(**self._as_runner()))

    def _as_runner(self):
        return {
            "host": self.id,
            "job_queue": _JOB_QUEUE,
            "now": self.now,
            "uptime": self.now,
            "perform": self._perform,
            "done": lambda work: None,
            "report": lambda *_: None,
        }

    def work(self):
        """It asks for no look of its own, and so reads only at moments when something else happens."""
        if self.now() >= self.look_at and not self.workers and self.engine.staying(self.job.name)[0] is self:
            self.start(self._turn)

    def _turn(self):
        for host in self.engine.hosts.values():
            for actor in host.actors:
                actor.claims.renew()
        while (wait := self._passes.turn()) == 0 and not self.is_leaving:
            pass
        self.look_at = self.now() + wait

    def _perform(self, work):
        for each in work:
            if self.is_leaving:
                return False
            each.finish(self.execute(each))
        return True
