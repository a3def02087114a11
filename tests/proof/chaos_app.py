"""The app that the chaos run torments. Its handlers write down what they do, and some of them misbehave."""

import contextlib
import ctypes
import logging
import os
import random
import sqlite3
import time
from datetime import UTC, datetime
from pathlib import Path

import psutil

from actors import App, BrokerUnavailable, Event, RetryPolicy, Row
from tests.lab.probe import fail, is_open, linger, mark, now, work
from tests.proof import chaos_taps

LOOPS = {
    "fast": {"every": 0.1},
    "second": {"every": 1},
    "polite": {"between": 0.3},
    "long": {"every": 6},
    "calendar": {"cron": "*/3 * * * * *"},
}
LOOP_LEASE = 8
_SECONDS = {"fast": 0.02, "second": 0.4, "polite": 0.1, "long": 4, "calendar": 0.3}
_LEAKED = []

chaos_taps.install()
app = App("chaos")
registered, noticed = Event("chaos.registered"), Event("chaos.noticed")
patient = RetryPolicy(attempts=1000, first="100ms", longest="1s")
thrice = RetryPolicy(attempts=3, first="100ms")


def misbehave():
    odds = {
        "not": 3000,
        "segfault": 1,
        "hang": 1,
        "hang for good": 0.3,
        "leak": 2,
        "fork": 6,
        "hold the GIL": 2,
        "raise": 30,
    }
    match how := random.choices(list(odds), list(odds.values()))[0]:
        case "segfault" | "hang" | "hang for good" | "raise":
            fail(how)
        case "leak":
            _LEAKED.append(b"x" * 60_000_000)
        case "fork" if not os.fork():
            time.sleep(3)
            os._exit(0)
        case "hold the GIL":
            ctypes.PyDLL(None).usleep(1_500_000)


mischief = None if os.environ.get("CHAOS_WELL_BEHAVED") else misbehave


def take_time(seconds, first=None, **fields):
    """A run that gives way to a stop or a reload, in either of the manual's two ways, or else ignores them."""
    way = random.choice(("checkpoint", "Stop", None))

    def midway():
        if first:
            first()
        if way:
            linger(seconds, by_stop=way == "Stop")

    work(0 if way else seconds, midway, **fields)


for name, schedule in LOOPS.items():
    app.loop(name=name, lease=LOOP_LEASE, timeout="7s", memory="200MB", retry=patient, **schedule)(
        lambda seconds=_SECONDS[name]: take_time(seconds, mischief)
    )


@app.task(timeout="3s", memory="200MB", concurrency=3, retry=thrice)
def task():
    work(0.005, mischief)


@app.on(registered, once_per="user", timeout="3s", memory="200MB", concurrency=2, retry=RetryPolicy(first="100ms"))
def welcome(user: int):
    work(0.02, mischief, key=user)


def _quick(fails: str = ""):
    work(0, lambda: fails and fail(fails))


quick1 = app.task(_quick, name="quick1", retry=thrice)
quick8 = app.task(_quick, name="quick8", retry=thrice, concurrency=8)


# It has no retries, since a timer that finds its queue full holds up the broker's other timers.
@app.on(noticed, retry=RetryPolicy(attempts=1))
def narrow():
    """The driver limits the length of its queue, and slows it down to fill it."""
    work(1 if is_open("slow") else 0)


@app.on(noticed, retry=thrice)
def wide():
    work()


@app.task(concurrency=4, retry=thrice)
def sender(sends: bool = False):
    """Some of its runs send to the queue that may be full, while others are under way."""
    take_time(0.3, lambda: sends and send([narrow], lambda: [narrow.send()]))


@app.task(retry=thrice)
def heavy(seconds: float = 0):
    if seconds:  # only the handler knows where and when this fault falls, since its message may have waited long
        mark("fault", kind="hold_gil", target=os.environ["PROBE_HOST"], ended=now() + seconds)
    # The whole loop runs in C, so no other thread gets the GIL until it is over.
    work(0, lambda: any(map((time.monotonic() + seconds).__lt__, iter(time.monotonic, None))))


@app.task(retry=thrice)
def noisy(lines: int = 0):
    def flood():
        for line in range(lines):
            (print if line % 10 else logging.warning)(f"line {line} of a flood {'.' * 80}")

    work(0, flood)


@app.task(retry=thrice)
def fragile():
    work()


# Their work comes seldom enough that they fall asleep in between.
dozer = app.task(_quick, name="dozer", retry=thrice, processes=(0, 2))
napper = app.task(_quick, name="napper", retry=thrice)


@app.on_start
def crash_if_fragile():
    if is_open("crash") and " ".join(psutil.Process().cmdline()).strip().endswith(": fragile"):
        os._exit(3)


TASKS = [task, welcome, quick1, quick8, narrow, wide, sender, heavy, noisy, fragile, dozer, napper]


def send(jobs, sending, count=1, **fields):
    """Calls `sending`, which gives the ids, and writes down for each job what was or may have been sent."""
    began = now()
    try:
        ids = sending()
    except BrokerUnavailable:
        for job in jobs:
            mark("unsure", job=job.name, count=count, began=began)
    else:
        for job in jobs:
            for id in ids:
                mark("sent", job=job.name, id=id, began=began, **fields)


def users_database(beside=None):
    path = Path(beside or os.environ["PROBE_FILE"]).with_name("users.sqlite3")
    return contextlib.closing(sqlite3.connect(path, timeout=30, isolation_level=None))


@app.spare_line(welcome, start=0, every="1s", lag="2s", trail="2m")
def users(after, limit, one_in=1):
    select = "select id, created from users where id > ? and id % ? = 0 order by id limit ?"
    with users_database() as db:
        rows = db.execute(select, (after, one_in, limit)).fetchall()
    return [Row(id, datetime.fromtimestamp(created, UTC), {"user": id}) for id, created in rows]
