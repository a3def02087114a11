"""The servers of the benchmarks that use the store, and supervisors that run an app on them."""

import contextlib
import signal
import sqlite3
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from benchmarks.stack import cpu_seconds, family
from supervisor.private_broker.ports import LOOPBACK
from supervisor.processes.child import Child
from tests.lab.broker import Broker
from tests.lab.postgres import Postgres
from tests.lab.relay import Relay
from tests.lab.site import Site
from tests.lab.waiting import until

_APP = str(Path(__file__).with_name("stored_app.py"))
NOW = "date_part('epoch', statement_timestamp())"


class DurablePostgres(Postgres):
    """With the server's own defaults. The tests' server does not wait for its disk."""

    def start(self):
        self._create()
        argv = [self._bin / "postgres", "-D", "data", "-h", LOOPBACK, "-p", str(self.port), "-k", ""]
        self._server = Child([*self._prefix, *argv], self.folder / "server.log", **self._options)
        super().start()


class Servers(contextlib.ExitStack):
    """A broker and a PostgreSQL server. `peers_python` is an interpreter that has the peers installed."""

    def __init__(self, peers_python=sys.executable):
        super().__init__()
        self.peers_python = peers_python

    def __enter__(self):
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the servers are ended too
        with contextlib.ExitStack() as starting:
            folder = starting.enter_context(tempfile.TemporaryDirectory(prefix="benchmark-"))
            self.broker = starting.enter_context(Broker(Path(folder, "broker")))
            self.database = starting.enter_context(DurablePostgres(Path(folder, "postgres"))).database
            self.push(starting.pop_all())
        return self

    def drop(self, url):
        """So that no vacuum or checkpoint of one case falls on the next."""
        server, _, name = url.rpartition("/")
        with psycopg.connect(f"{server}/postgres", autocommit=True) as db:
            db.execute(f"drop database {name} with (force)")

    @contextlib.contextmanager
    def store(self, round_trip=0.0):
        """Yields a new database's URL, and another for it that adds `round_trip` seconds to each request."""
        with contextlib.ExitStack() as stack:
            url = self.database()
            stack.callback(self.drop, url)
            yield url, stack.enter_context(Relay(urlsplit(url).port, round_trip)).url(url) if round_trip else url


class Deployment(contextlib.ExitStack):
    """An app with its store and its supervisors, in a temporary folder."""

    def deploy(self, app, broker_url, store_url, supervisors_url):
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="benchmark-")))
        self.site = self.enter_context(Site(folder, broker_url))
        self._notes = folder / "notes"
        self._notes.touch()
        self.site.env |= {"STORE_URL": store_url, "NOTES": str(self._notes)}
        self.app = app
        self._supervisors_url = supervisors_url
        if store_url.startswith("postgresql://"):
            self.db = self.enter_context(psycopg.connect(store_url, autocommit=True))
        else:
            self.db = self.enter_context(contextlib.closing(sqlite3.connect(store_url, 30, isolation_level=None)))

    def supervise(self, *options, host="a"):
        """Starts a supervisor with these command-line options, and does not wait for it."""
        return self.site.start(*options, host=host, file=self.app, STORE_URL=self._supervisors_url)

    def copy_row(self, count, **columns):
        """Copies the first row, which is of the product's own making. `columns` are SQL, in which `n` counts."""
        kept = ("app", "job", "kind", "state", "body", "details", "keyed_by", "limit_key", "sent", "due", "rule")
        columns = {name: name for name in kept} | {"id": "md5(random()::text)"} | columns
        columns["place"] = columns["due"]
        self.db.execute(
            f"insert into perennial_runs ({', '.join(columns)}) select {', '.join(columns.values())} from"
            f" (select * from perennial_runs order by seq limit 1) as first, generate_series(1, {count}) as n"
        )

    def value(self, query):
        return self.db.execute(query).fetchone()[0]

    def notes(self, count=0, timeout=120):
        """Once there are so many. It asks seldom, so as to leave the cores to what is measured."""

        def enough():
            return self._notes.read_bytes().count(b"\n") >= count or time.sleep(0.25)

        until(enough, timeout, lambda: f"{count} runs:\n{self.site.hosts[0].log[-2000:]}")
        return list(map(float, self._notes.read_bytes().split()))

    def processes(self):
        return family(host.pid for host in self.site.hosts)

    def idle_cpu(self, seconds):
        """In percent of a core, with the database's sessions."""
        sessions = self.db.execute("select pid from pg_stat_activity where datname = current_database()")
        processes = self.processes() + family(pid for (pid,) in sessions)
        before = {process: cpu_seconds([process]) for process in processes}
        time.sleep(seconds)
        return sum(max(0, cpu_seconds([process]) - used) for process, used in before.items()) / seconds * 100


class Stack(Deployment):
    """Runs one job of `stored_app.py`, on a database of its own."""

    def __init__(self, servers, job, round_trip=0.0):
        """`round_trip` is added to each of the supervisors' requests to the database, in seconds."""
        super().__init__()
        self.job = job
        self.deploy(_APP, servers.broker.url, *self.enter_context(servers.store(round_trip)))

    def python(self, source):
        return self.site.python(source, module="benchmarks.stored_app")

    def start(self, hosts="a"):
        for host in hosts:
            self.supervise("--only", self.job, host=host)
