"""Measures history: what it costs a task that does nothing, how fast it is searched, and that it stays flat."""

import contextlib
import itertools
import os
import tempfile
import time
from pathlib import Path

from actors.protocol.history import Entry
from actors.store.store import Store
from benchmarks import stored
from benchmarks.stack import cpu_seconds
from benchmarks.stored_stack import Deployment
from supervisor import Admin
from supervisor.history.writer import HistoryWriter

_APP = str(Path(__file__).with_name("history_app.py"))
_TASKS = 40_000
_ENTRIES = 1_000_000
# Ten jobs with 100,000 entries each, over 12 days. One in 20 is a failure, and one in 100,000 has expired.
_FILL = """
    with recursive numbers (n) as (select cast(1 as bigint) union all select n + 1 from numbers where n < {count})
    insert into perennial_history
    select '{app}', case when n % 20 = 7 then 1 else 0 end, {now} - n, n,
        case when n % 10 = 7 then 'listed' else 'job' || n % 10 end,
        case when n % 100000 = 7 then 'expired' when n % 20 = 7 then 'retried' else 'succeeded' end,
        n * 2654435761 % 4294967296 || 'c0ffee0123456789abcdef', 1, 0.01, null, 1, 'host', '',
        '{{"order_id":' || n || ',"address":"customer' || n % 1000 || '@example.com"}}', '', null, '', null
    from numbers"""
_SEARCHES = (
    "",
    "--job listed",
    "--outcome failed",
    "--outcome expired",
    "--job listed --outcome duplicate",
    "--older-than 11d",
    f"--id {999_997 * 2654435761 % 2**32}",
    "--where order_id=999997",
    "--job listed --where order_id=999997",
)


@contextlib.contextmanager
def _deployed(servers, store="PostgreSQL"):
    with Deployment() as stack:
        url, _ = stack.enter_context(servers.store())
        if store == "SQLite":
            url = f"{stack.enter_context(tempfile.TemporaryDirectory())}/store.sqlite3"
        stack.deploy(_APP, servers.broker.url, url, url)
        stack.site.env["APP_NAME"] = stack.site.name
        with contextlib.closing(Store(url, stack.site.name)) as db:
            db.identity()  # which makes the tables
            yield stack, db


def rate(servers):
    """Drains a backlog of each task by turns. The CPU time is that of the supervisor and its actors."""
    with _deployed(servers) as (stack, db), Admin(db.app, broker=servers.broker.url, store=db.location) as admin:
        stack.supervise()
        stack.site.healthy(file=_APP)
        orders = f"[-1, *range({_TASKS}), -1]"
        for turn, job in enumerate(["listed", "unlisted", "unlisted", "listed"] * 2):
            admin.pause(job)
            stack.site.python(f"{job}.send_many({{'order_id': n}} for n in {orders})", module="benchmarks.history_app")
            before = cpu_seconds(stack.processes())
            admin.resume(job)
            *_, began, ended = stack.notes(2 * turn + 2)
            time.sleep(1.5)  # for the last entries to be written
            case = "with history" if job == "listed" else "history=False"
            yield "no-op tasks a second", case, _TASKS / (ended - began)
            yield "CPU µs for each task", case, (cpu_seconds(stack.processes()) - before) / _TASKS * 1e6


def search(servers):
    """Times the whole command, with Python's start."""
    for store in "SQLite", "PostgreSQL":
        with _deployed(servers, store) as (stack, db):
            stack.db.execute(_FILL.format(app=db.app, now=time.time(), count=_ENTRIES))
            if db.is_postgres:
                stack.db.execute("analyze perennial_history")
            stack.supervise()
            stack.site.healthy(file=_APP)
            for filters in _SEARCHES:
                began = time.monotonic()
                stack.site.ok("history", *filters.split(), file=db.app)
                yield f"seconds for a million entries, {store}", f"history {filters}", time.monotonic() - began


def soak(servers):
    """Writes entries of one job through a supervisor's writer, with no rests, and vacuums as PostgreSQL would."""
    with _deployed(servers) as (stack, db):
        writer = HistoryWriter(print, itertools.count(step=1).__next__)
        for key in range(600_000):
            outcome = "retried" if key % 100 == 0 else "succeeded"
            writer.add([Entry("listed", outcome, time.time(), os.urandom(16).hex(), 1, 0.01, key=key)])
            if key % 1000 == 999:
                writer.is_hurried = True
                while not writer.is_settled:
                    writer.step(db)
            if key % 20_000 == 19_999:
                stack.db.execute("vacuum perennial_history")
            if key % 100_000 == 99_999:
                case = f"after {key + 1:,} entries"
                yield "rows of history", case, stack.value("select count(*) from perennial_history")
                yield "MiB of history", case, stack.value("select pg_total_relation_size('perennial_history')") / 2**20


if __name__ == "__main__":
    stored.main("history", __doc__, {each.__name__: each for each in (rate, search, soak)})
