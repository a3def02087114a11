"""The app that the chaos run torments. Its handlers write down what they do, and some of them misbehave."""

import contextlib
import ctypes
import os
import random
import sqlite3
import time
from datetime import UTC, datetime
from pathlib import Path

from actors import App, Event, RetryPolicy, Row
from tests.lab.probe import work

LOOPS = {
    "fast": {"every": 0.1},
    "second": {"every": 1},
    "polite": {"between": 0.3},
    "long": {"every": 6},
    "calendar": {"cron": "*/3 * * * * *"},
}
_SECONDS = {"fast": 0.02, "second": 0.4, "polite": 0.1, "long": 4, "calendar": 0.3}
_LEAKED = []

app = App("chaos")
registered = Event("chaos.registered")
patient = RetryPolicy(attempts=1000, first="100ms", longest="1s")


def misbehave():
    match random.choices(
        ["not", "segfault", "hang", "leak", "fork", "hold the GIL", "raise"], [3000, 1, 1, 2, 6, 2, 30]
    )[0]:
        case "segfault":
            ctypes.string_at(0)
        case "hang":
            time.sleep(3600)
        case "leak":
            _LEAKED.append(b"x" * 60_000_000)
        case "fork" if not os.fork():
            time.sleep(3)
            os._exit(0)
        case "hold the GIL":
            ctypes.PyDLL(None).usleep(1_500_000)
        case "raise":
            raise RuntimeError("by chance")


mischief = None if os.environ.get("CHAOS_WELL_BEHAVED") else misbehave

for name, schedule in LOOPS.items():
    app.loop(name=name, lease="8s", timeout="7s", memory="200MB", retry=patient, **schedule)(
        lambda seconds=_SECONDS[name]: work(seconds, mischief)
    )


@app.task(timeout="3s", memory="200MB", concurrency=3, retry=RetryPolicy(attempts=3, first="100ms"))
def task():
    work(0.005, mischief)


@app.on(registered, once_per="user", timeout="3s", memory="200MB", concurrency=2, retry=RetryPolicy(first="100ms"))
def welcome(user: int):
    work(0.02, mischief, key=user)


def users_database(beside=None):
    path = Path(beside or os.environ["PROBE_FILE"]).with_name("users.sqlite3")
    return contextlib.closing(sqlite3.connect(path, timeout=30, isolation_level=None))


@app.spare_line(welcome, start=0, every="1s", lag="2s", trail="2m")
def users(after, limit):
    with users_database() as db:
        rows = db.execute("select id, created from users where id > ? order by id limit ?", (after, limit)).fetchall()
    return [Row(id, datetime.fromtimestamp(created, UTC), {"user": id}) for id, created in rows]
