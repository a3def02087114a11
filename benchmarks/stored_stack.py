"""Supervisors that run one job of `stored_app.py`, on a database of their own."""

import contextlib
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from benchmarks.stack import cpu_seconds, family
from supervisor.private_broker.child import Child
from supervisor.private_broker.ports import LOOPBACK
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


class Stack(contextlib.ExitStack):
    def __init__(self, servers, job, round_trip=0.0):
        """`round_trip` is added to each of the supervisors' requests to the database, in seconds."""
        super().__init__()
        folder, url = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="benchmark-"))), servers.database()
        self.callback(servers.drop, url)
        self.db = self.enter_context(psycopg.connect(url, autocommit=True))
        self.job, self._notes, self.site = job, folder / "notes", self.enter_context(Site(folder, servers.broker.url))
        self._notes.touch()
        self.site.env |= {"STORE_URL": url, "NOTES": str(self._notes)}
        self._supervisors_url = url
        if round_trip:
            self._supervisors_url = self.enter_context(Relay(urlsplit(url).port, round_trip)).url(url)

    def python(self, source):
        return self.site.python(source, module="benchmarks.stored_app")

    def start(self, hosts="a"):
        for host in hosts:
            self.site.start("--only", self.job, host=host, file=_APP, STORE_URL=self._supervisors_url)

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
