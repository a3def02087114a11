"""The adapter runs the real engine with no broker or thread. Only it and `actors.py` know the engine's insides.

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
    version()               a value that stays the same only while the store does
    letters()               the ids of the runs that have dead letters in the store
    records()               how many keys and `once` records the store holds

A run is a worker (`workers.py`) that calls the real handler, which sleeps on the story's clock. When the handler
ends, the worker stores the ending. An actor claims no more rows than it has free workers.

It stands in for the threads around the engine, so it tests neither those nor two transactions at once. Jobs never
sleep, runs are never stopped by force, and the letters that go to the broker are thrown away.
"""

import argparse
import contextlib
import functools
import importlib
import io
import itertools
import json
import math
from collections import defaultdict
from types import SimpleNamespace
from unittest import mock

from actors.client import writing
from actors.errors import UsageError
from actors.jobs import SpareLine, Task
from actors.messages.envelope import LETTER, LETTER_2, Envelope
from actors.messages.topology import EVENTS
from actors.protocol.actor_messages import UPKEEP
from actors.protocol.queries import Findings
from actors.store import letters, outbox, sql, tables
from actors.store import store as real
from actors.tracked import counting, joins, pruning, terms, upkeep
from actors.tracked.release import Death, release
from supervisor import Admin, command_line
from supervisor.admin.fleet import Answer
from supervisor.fleet.health import store_warnings
from supervisor.store_watch.watch import POLL
from tests.reference.actors import LineActor, PlainActor, TrackedActor
from tests.reference.model.run import Disagreement

APP = "story"
_MOST_STATEMENTS = 200_000
_PRUNE_EVERY = 10
_LOOK_AT_LEASES = 10  # real hosts look each second, which would only make stories slower


class Store:
    """One connection, which all hosts share. The store's clock is the story's."""

    def __init__(self, location=":memory:"):
        self.engine = None
        self.statements = 0  # in this story
        self.db = real.Store(location, APP, self._now)
        self._exits = contextlib.ExitStack()

    def __enter__(self):
        self._exits.callback(self.db.close)
        self.db.identity()
        if self.db.is_postgres:
            import psycopg

            self.users = self._exits.enter_context(psycopg.connect(self.db.location, autocommit=True))
            names = "select tablename from pg_tables where tablename ~ '^perennial_'"
        else:
            self.users = self.db._connection._connection
            names = "select name from sqlite_master where type = 'table'"
        self._tables = [name for (name,) in self.db.execute(names) if name != "perennial_store"]
        for target, stand_in in self._stand_ins().items():
            self._exits.enter_context(mock.patch(target, stand_in))
        return self

    def __exit__(self, *_):
        self._exits.close()

    def _stand_ins(self):
        """What the commands would ask of the broker and the supervisors."""
        return {
            "supervisor.commands.running_app.admin": lambda arguments: Admin(arguments.app.spec()),
            "supervisor.admin.access.Fleet": lambda _: SimpleNamespace(
                connection=lambda: self.engine.broker, ask=list, recent=lambda **_: Answer([]), close=lambda: None
            ),
            "supervisor.admin.stores.Stores.open": lambda _: contextlib.nullcontext(self.db),
            "supervisor.admin.access.Access.wake": lambda _, jobs: self.engine.wake([UPKEEP, *jobs]),
            "supervisor.admin.purge.count_timers": lambda *_: 0,
            "supervisor.admin.purge.trials": SimpleNamespace(purge=_Broker.purge),
            "supervisor.admin.purge.drain": _Broker.drain,
        }

    def _now(self):
        """Each statement asks for it, so this also ends a story in which the engine spins."""
        if not self.engine:
            return 0
        self.statements += 1
        if self.statements > _MOST_STATEMENTS:
            self.statements = 0
            raise Disagreement("never idle", f"has made {_MOST_STATEMENTS:,} statements in one story")
        return self.engine.now()

    def empty(self):
        self.statements = 0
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

    def drain(self, route, count):
        yield [message.id for _, message, _ in self.take(route.key, count)]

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
        self.numbers = itertools.count()
        self.hosts = {}
        self._specs = {}  # by app
        self._prune_at = 0
        self._vanished = set()  # the actors whose leases have yet to lapse
        store.empty()

    # As the apps' `Destination` and `StoreAccess`

    def send(self, messages):
        for route, message in messages:
            self.broker.publish(route, message)

    def add_run(self, task, run):
        writing.adding(task, [run]).perform(None, "send")

    def after_send(self):
        pass

    def store(self, app):
        return self

    def use(self, function):
        return function(self.db)

    def wake(self, jobs):
        for host in self.hosts.values():
            host.is_nudged |= UPKEEP in jobs
            for actor in host.actors:
                if actor.task.name in jobs:
                    actor.look_at = 0

    def within(self, transaction, script, wake=()):
        """Wakes nobody, as with a bare connection, so the poll has to find the work."""
        return sql.in_dialect(script, self.db.dialect, APP, self.now)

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
        spec = self._specs[app] = self._specs.get(app) or app.spec()
        if host in self.hosts and (objection := terms.objection(self.db, spec.jobs)):
            raise UsageError(objection)
        supervisor = self.hosts.setdefault(host, _Host(self))
        terms.set_for_release(self.db, list({job.terms.job: job.terms for job in spec.jobs if job.terms}.values()), 0)
        pruning.note_spare_lines(self.db, spec.jobs)  # as a supervisor does in its next round of pruning
        supervisor.jobs = spec.jobs
        supervisor.is_nudged = True
        for actor in supervisor.actors:
            actor.is_leaving = True
        for job in app.jobs.values():
            supervisor.actors.append(self._new_actor(host, job))
            if isinstance(job, Task) and job.event:
                self.broker.bindings[job.event].add(job.route.key)

    def _new_actor(self, host, job):
        kind = LineActor if isinstance(job, SpareLine) else TrackedActor if job.is_tracked else PlainActor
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
        news = upkeep.look(self.db, supervisor.with_rows, POLL)
        supervisor.is_nudged = news.has_joins or news.has_messages or news.has_letters or news.has_rechecks
        for actor in supervisor.actors:
            if actor.task.name in news.due:
                actor.look_at = 0
        if news.has_joins:
            self.wake(joins.resolve(self.db).jobs)
        if news.has_rechecks:
            terms.bring_checks_forward(self.db)
        if news.has_letters:
            letters.announce(self.db, None, [])
        if news.has_messages:
            self._relay(supervisor)
        if self._vanished:
            self._release_lapsed(supervisor)
        supervisor.look_at = now + _LOOK_AT_LEASES if self._vanished else math.inf
        if now >= self._prune_at:  # by whichever host comes first
            self._prune_at = now + _PRUNE_EVERY
            for _ in pruning.steps(self.db, supervisor.jobs):
                pass

    def _relay(self, supervisor):
        entries = outbox.take(self.db, 200)
        for entry in entries:
            self.send([entry.message(supervisor.actors[-1].job.app.topology, {}, self.now())])
        count = self._count()  # a supervisor goes on counting while it waits for the confirms
        count.jobs = {}
        supervisor.passing_warnings += store_warnings(count, supervisor.jobs)
        outbox.remove(self.db, entries)

    def _release_lapsed(self, supervisor):
        for host in self.hosts.values():
            for actor in host.actors:
                actor.renew()
        for death in supervisor.lapses.find():
            self._release(death)
        self._vanished &= {owner for owner, *_ in self.db.execute(tables.holders.ALL)}

    def _release(self, death):
        while True:
            released = release(self.db, death)
            self.wake(released.jobs)
            if released.is_done:
                return

    def _count(self):
        steps = counting.steps(self.db)
        try:
            while True:
                next(steps)
        except StopIteration as end:
            return end.value

    def kill(self, host, job):
        supervisor = self.hosts[host]
        for actor in [actor for actor in supervisor.actors if actor.task.name == job]:
            report = actor.exit_report()
            actor.die(report)
            ended = {token: ending for token in report.blames if (ending := report.ending(token))}
            known = Findings(finished=actor.finished, ended=ended, alone=set(report.blames))
            self._release(Death(actor.id, lambda _, known=known: known))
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
        lasting = store_warnings(self._count(), supervisor.jobs)
        return supervisor.passing_warnings + lasting

    def version(self):
        """PostgreSQL has no such count, so there it is new each time."""
        return object() if self.db.is_postgres else self.shared.users.total_changes

    def letters(self):
        return [id for (id,) in self.db.execute("select message_id from perennial_letters")]

    def records(self):
        """By job."""
        return {
            "once": dict(self.db.execute("select job, count(*) from perennial_inbox group by job")),
            "keys": dict(self.db.execute("select job, count(*) from perennial_keys group by job")),
        }


_parser = functools.cache(command_line._parser)


class _Host:
    def __init__(self, engine):
        self.lapses = upkeep.Lapses(engine.db, lambda _: Findings(), engine.now)
        self.jobs = []
        self.actors = []
        self.is_nudged = False
        self.look_at = math.inf
        self.passing_warnings = []

    @property
    def with_rows(self):
        return sorted({job.handler or job.name for job in self.jobs if job.is_tracked or job.handler})
