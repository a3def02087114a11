"""Perennial alone: how it scales and recovers. Each section yields (measure, case, value) for one round."""

import contextlib
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from itertools import pairwise
from pathlib import Path

import psutil

from actors.messages.topology import Topology
from actors.store.store import Store
from benchmarks.peers import OURS
from benchmarks.stack import Case, Stack, cpu_seconds, family, pss_mib
from tests.lab import broker as queues
from tests.lab.cluster import Cluster
from tests.lab.postgres import Postgres
from tests.lab.probe import now
from tests.lab.site import Site
from tests.lab.waiting import until

_APP_HEADER = """\
import sys, time
from datetime import UTC, datetime, timedelta
from actors import App, Reject, Row
from tests.lab.probe import mark, work
app = App({name!r})
"""


def _write_app(site, source):
    (site.folder / "jobs.py").write_text(_APP_HEADER.format(name=site.name) + textwrap.dedent(source))


@contextlib.contextmanager
def _site(broker, source):
    with tempfile.TemporaryDirectory(prefix="benchmark-") as folder, Site(folder, broker.url) as site:
        _write_app(site, source)
        yield site
    broker.wipe()
    broker.start()


def _processes(site):
    return family(host.pid for host in site.hosts)


def sharing(broker):
    source = """
        TABLE = [{"id": number, "name": str(number)} for number in range(370_000)]
        for number in range(55):
            app.task(name=f"job{number}")(lambda: mark("ran"))
    """
    with _site(broker, source) as site:
        alone = "import psutil; print(psutil.Process().memory_full_info().uss / 2**20)"
        yield "PSS with 55 jobs and a 100 MB import, MiB", Case("55 imports"), 55 * float(site.python(alone))
        site.start()
        site.python("[job.send() for job in app.jobs.values()]")
        site.wait_for("ran", 55)
        yield "PSS with 55 jobs and a 100 MB import, MiB", OURS, pss_mib(_processes(site))


def backlog(broker):
    for count in (1000, 100_000, 1_000_000):
        with Stack(broker, OURS) as stack:
            stack.fill(count)
            stack.start_worker()
            stack.wait(lambda stack=stack: stack.done)
            actor, case = stack.processes()[-1], Case(f"{count:,} waiting")
            before, first, peak = cpu_seconds([actor]), stack.done, 0
            while stack.done < min(count, 90_000):
                peak = max(peak, actor.memory_info().rss)
                time.sleep(0.05)
            if count > 1000:
                yield "actor's CPU for a task, µs", case, (cpu_seconds([actor]) - before) / (stack.done - first) * 1e6
            yield "actor's peak RSS, MiB", case, max(peak, actor.memory_info().rss) / 2**20


def loops(broker):
    for count in (50, 500):
        source = f"""
            for number in range({count}):
                app.loop(every="10s", name=f"loop{{number}}", group=f"g{{number % 5}}")(lambda: mark("ran"))
        """
        with _site(broker, source) as site:
            for name in "abc":
                site.start("--log-level", "warning", host=name)
            until(lambda site=site, count=count: len({run["job"] for run in site.marks("ran")}) == count, 300)
            time.sleep(15)
            everything, began = [*_processes(site), psutil.Process(broker.pid)], now()
            before = cpu_seconds(everything)
            time.sleep(30)
            runs, case = [run for run in site.marks("ran") if run["t"] > began], Case(f"{count} loops")
            yield (
                "CPU of three hosts and the broker for a run, ms",
                case,
                (cpu_seconds(everything) - before) / len(runs) * 1000,
            )
            late = statistics.quantiles([run["wall"] - run["due"] for run in runs], n=100)[98]
            yield "lateness of 10 s loops in five groups, p99 ms", case, late * 1000


def timers(broker):
    for count in (2000, 20_000):
        with _site(broker, "app.task(name='job')(lambda: mark('ran'))") as site:
            site.start()
            site.healthy()
            everything = [*_processes(site), psutil.Process(broker.pid)]
            before = cpu_seconds(everything)
            site.python(f"app.jobs['job'].later('5s').send_many([{{}}] * {count})")
            site.wait_for("ran", count, 300)
            yield (
                "CPU of a host and the broker for a timer, µs",
                Case(f"{count:,} timers"),
                (cpu_seconds(everything) - before) / count * 1e6,
            )


def letters(broker):
    with _site(broker, "@app.task\ndef job():\n    raise Reject('no')") as site:
        site.start()
        site.python("job.send_many([{}] * 10_000)")
        until(lambda: queues.depth(broker, f"{site.name}.dead") == 10_000, 300)
        began = now()
        assert len(site.json("dead", "list")) == 10_000
        yield "listing 10,000 dead letters, s", OURS, now() - began


_KEYED = """
    @app.task(once_per="user")
    def welcome(user: int):
        mark("ran")

    @app.spare_line(welcome, start=0)
    def users(after, limit):
        long_ago = datetime.now(UTC) - timedelta(days=1)
        return [Row(user, long_ago, {"user": user}) for user in range(after + 1, 4001)[:limit]]
"""


def _old_keys(url, app, count):
    database = Store(url, app)
    numbers = f"with recursive n(i) as (select 1 union all select i + 1 from n where i < {count})"
    database.execute(
        f"{numbers} insert into $keys (app, job, key, state, owner, failed, changed)"
        " select :app, 'welcome', '\"' || i || 'x\"', 'done', '', 0, 1e10 from n"
    )
    database.close()


def keys(broker):
    with tempfile.TemporaryDirectory(prefix="benchmark-") as folder, Postgres(Path(folder)) as postgres:
        for store in ("SQLite", "PostgreSQL"):
            for job, line, count in (
                ("welcome", "main", 100_000),
                ("users", "spare", 100_000),
                ("users", "spare", 1_000_000),
            ):
                with _site(broker, _KEYED) as site:
                    url = site.env["STORE_URL"] = (
                        str(site.folder / "store") if store == "SQLite" else postgres.database()
                    )
                    _old_keys(url, site.name, count)
                    if line == "main":
                        site.python("welcome.send_many({'user': user} for user in range(1, 4001))")
                    site.start("--only", job)
                    until(lambda site=site: time.sleep(0.5) or len(site.marks("ran")) == 4000, 300)
                    runs = site.marks("ran")
                    yield (
                        f"keyed runs a second on {store}",
                        Case(f"{line} line, {count:,} keys"),
                        3999 / (runs[-1]["t"] - runs[0]["t"]),
                    )


def recovery(broker):
    source = """
        @app.loop(every="2s")
        def slow():
            work(0.3)

        @app.loop(every="50ms")
        def quick():
            mark("ran")
    """
    with _site(broker, source) as site:
        hosts = {name: site.start(host=name) for name in "abc"}
        site.healthy(hosts=3)
        site.wait_for("end", 2)

        def next_start():
            return site.wait_for("start", since=now())[0]

        queues.lose_a_timer(broker, [Topology(site.name).timer_queue("900ms")])
        run = next_start()
        yield "a lost timer costs, s", OURS, run["wall"] - run["due"]
        run, began = next_start(), now()
        os.kill(run["pid"], signal.SIGKILL)
        yield "from kill -9 of a running actor to the next run, s", OURS, next_start()["t"] - began
        began = now()
        for host in hosts.values():
            host.reload()
        site.wait_for("ran", 40, since=now())
        runs = [run["t"] for run in site.marks("ran") if run["t"] > began - 0.1]
        yield "longest pause of a 50 ms loop over reloads, s", OURS, max(b - a for a, b in pairwise(runs))
        broker.wipe()
        broker.start()
        began = now()
        yield "from a wiped broker's return to the next run, s", OURS, next_start()["t"] - began
        host = hosts[site.wait_for("end", 2, since=now())[-1]["host"]]
        time.sleep(0.3)
        host.freeze()
        began = now()
        yield "from an idle loop's host falling silent to the next run, s", OURS, next_start()["t"] - began


def cluster(broker):
    with (
        tempfile.TemporaryDirectory(prefix="benchmark-") as folder,
        Cluster(Path(folder, "nodes")) as nodes,
        Site(folder, nodes.urls) as site,
    ):
        _write_app(site, "app.loop(every='200ms', name='job')(lambda: mark('ran'))")
        for name in "abc":
            site.start(host=name)
        first = site.wait_for("ran")[0]["t"]
        for node in nodes.nodes:
            node.kill()
            site.wait_for("ran", 25, 120, since=now())
            node.start()
            site.healthy(hosts=3)
        runs = [run["t"] for run in site.marks("ran") if run["t"] >= first]
        yield "longest pause of a loop as each of three nodes is killed, s", OURS, max(b - a for a, b in pairwise(runs))


def refusal(broker):
    with _site(broker, "@app.task\ndef job(): ...") as site:
        script = """
            from actors import BrokerUnavailable
            job.send()
            print(flush=True)
            sys.stdin.readline()
            for _ in range(2):
                began = time.monotonic()
                try:
                    job.send()
                except BrokerUnavailable:
                    print(time.monotonic() - began)
        """
        command = [sys.executable, "-c", f"from jobs import *\nif True:{script}"]
        with subprocess.Popen(
            command, cwd=site.folder, env=site.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as producer:
            producer.stdout.readline()
            broker.freeze()
            first, second = map(float, producer.communicate(b"\n")[0].split())
        broker.thaw()
        yield "a send to a frozen broker fails after, s", Case("the first"), first
        yield "a send to a frozen broker fails after, s", Case("the next"), second


SECTIONS = [sharing, backlog, loops, timers, letters, keys, recovery, cluster, refusal]
