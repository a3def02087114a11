"""Times an operator's commands and the web view's pages, with a million of everything in the store.

Run it as `python -m benchmarks.on_call [sqlite|postgres]`. Filling the store takes some minutes.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import Request, urlopen

import psycopg

from actors.store.schedule_rules import ID_PREFIX
from actors.store.store import Store
from benchmarks.stored_stack import Servers
from supervisor.private_broker.ports import Port
from supervisor.web.questions import REFRESH
from tests.lab.site import Site
from tests.lab.waiting import until

MILLION = 1_000_000
_TOKEN = "the token of the benchmark"
_AT_ONCE = 100_000
_NUMBERS = "with recursive numbers (n) as (select :first union all select n + 1 from numbers where n < :last)"
_ARGUMENTS = """'{"order_id":' || n || ',"customer":{"id":' || (n % 5000) || ',"name":"Ada Lovelace"}}'"""
_TIME = "$now - 86400 + n * 0.08"
# Half of the runs are dead. Their letters and as many of a plain task fall into 50 groups, one of which has 100,000.
_CAUSE = "case when n % 5 = 1 then 'large' else 'cause ' || (n % 60) end"
_ERROR = "'ConnectionError: the gateway refused order ' || n"
_LETTER = """insert into $letters
    (app, id, job, kind, message_id, error, traceback, attempts, sent, died, host, announced, cause, {body})
    select :app, substr({id}, 1, 16), '{job}', 'task', {id}, {error}, :traceback, 5,
        {time}, {time}, 'host', 1, {cause},"""


def _statements(is_postgres):
    body = f"convert_to({_ARGUMENTS}, 'utf8')" if is_postgres else f"cast({_ARGUMENTS} as blob)"
    id = "md5(n || '')" if is_postgres else "printf('%08x%024x', n * 2654435761 % 4294967296, n)"
    letter = {"id": id, "error": _ERROR, "time": _TIME, "cause": _CAUSE}
    return [
        f"""insert into $runs (app, job, id, state, body, error, sent, due, started, ended, keep)
        select :app, 'charge', {id}, case when n % 2 = 0 then 'dead' else 'succeeded' end, {body},
            case when n % 2 = 0 then {_ERROR} end, {_TIME}, {_TIME}, {_TIME}, {_TIME},
            case when n % 2 = 1 then {_TIME} + 7 * 86400 end from numbers""",
        _LETTER.format(job="charge", body="short_body", **letter) + f" {body} from numbers where n % 2 = 0",
        _LETTER.format(job="send_receipt", body="body", **letter) + f" {body} from numbers where n % 2 = 1",
        f"""insert into $runs (app, job, id, kind, state, body, rule, record, failing, sent, due, place)
        select :app, 'sync', :prefix || 'account-' || n, 'schedule', 'waiting', {body}, '{{"every": 86400.0}}',
            case when n % 100000 = 0 then '{{"streak": 2}}' end, case when n % 100000 = 0 then 1 else 0 end,
            $now, $now + 86400, $now + 86400 from numbers""",
        f"""insert into $history
            (app, trouble, at, key, job, outcome, id, attempt, duration, count, host, scope, arguments, error, gap)
        select :app, case when n = 7 then 1 else 0 end, {_TIME}, n, 'job_' || (n % 20),
            case when n = 7 then 'dead' else 'succeeded' end, {id}, 1, 0.1, 1, 'host', '', {_ARGUMENTS}, '', ''
        from numbers""",
    ]


def fill(location, app):
    frame = '  File "/app/shop/billing.py", line 41, in charge\n    gateway.pay(order)\n'
    values = {"traceback": f"Traceback (most recent call last):\n{frame * 6}ConnectionError", "prefix": ID_PREFIX}
    with contextlib.closing(Store(location, app)) as store:
        for statement in _statements(store.is_postgres):
            for first in range(1, MILLION, _AT_ONCE):
                with store.transaction(patient=True):
                    store.execute(f"{_NUMBERS} {statement}", first=first, last=first + _AT_ONCE - 1, **values)
    if store.is_postgres:
        with psycopg.connect(location, autocommit=True) as db:
            db.execute("vacuum analyze")


def start(site, location):
    site.env |= {"STORE_URL": location, "WEB_TOKEN": _TOKEN, "APP_NAME": site.name}
    site.start(file=str(Path(__file__).with_name("apps") / "on_call.py"), STATE_DIRECTORY=site.env["STATE_DIRECTORY"])
    until(lambda: "1,000,000 dead letters" in site.run("status", file=site.name).stdout, 120)


def largest_group(site):
    return site.json("dead", "groups", "--job", "send_receipt", file=site.name)[0]


def time_commands(site):
    """Each includes the start of Python."""
    group = largest_group(site)
    for words in (
        "status",
        "dead groups",
        "dead list",
        f"dead list --group {group['id']}",
        f"dead show {group['latest']}",
        "runs list",
        "runs list --state dead",
        "schedules list --state failing",
        "history --outcome failed",
        "dead list --where order_id=4711",
        "dead list --error 471111",
        "runs list --where order_id=4711",
        "history --where order_id=4711",
    ):
        times = []
        for _ in range(3):
            began = time.perf_counter()
            done = site.run(*words.split(), file=site.name)
            times.append(time.perf_counter() - began)
            assert done.stdout and not done.stdout.startswith("No "), (words, done.stdout, done.stderr)
        print(f"{statistics.median(times) * 1000:7,.0f} ms  {words}", flush=True)


def time_pages(site):
    """Each is the second page that a new server serves. So the first view compiles its templates, and shares only the
    fleet's status with the page before.
    """
    group = largest_group(site)
    for path in (
        "/",
        "/jobs/charge",
        "/failures",
        f"/failures/letters?group={group['id']}",
        f"/failures/letters/{group['latest']}",
        "/runs",
        "/runs?outcome=failed",
        "/runs/tracked",
        "/schedules",
        "/schedules?state=failing",
        "/runs?q=order_id=4711",
        "/runs/tracked?q=order_id=4711",
        "/failures/letters?where=order_id=4711",
    ):
        port = Port().number
        server = site.start("web", "--listen", str(port), file=site.name)
        server.says("serving")

        def get(path, port=port):
            began = time.perf_counter()
            urlopen(Request(f"http://127.0.0.1:{port}{path}", headers={"Authorization": f"Bearer {_TOKEN}"})).read()
            return 1000 * (time.perf_counter() - began)

        get("/runs/running")
        first = get(path)
        time.sleep(REFRESH)
        print(f"{first:7,.0f} ms, and {get(path):,.0f} ms at a refresh  {path}", flush=True)
        server.stop()


def time_replay(site):
    command = [sys.executable, "-m", "supervisor", site.name, "dead", "replay", "--group", largest_group(site)["id"]]
    site.hosts[0].stop()
    began = time.perf_counter()
    _, _, usage = os.wait4(subprocess.Popen(command, env=site.env).pid, 0)
    print(f"That took {time.perf_counter() - began:.0f} s, and at most {usage.ru_maxrss / 1024:.0f} MiB.")


if __name__ == "__main__":
    with (
        Servers() as servers,
        tempfile.TemporaryDirectory(prefix="benchmark-") as folder,
        Site(folder, servers.broker.url) as site,
    ):
        location = f"{folder}/store.sqlite3" if sys.argv[1:] == ["sqlite"] else servers.database()
        fill(location, site.name)
        start(site, location)
        time_commands(site)
        time_pages(site)
        time_replay(site)
