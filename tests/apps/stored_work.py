"""The app with which release 0.3.3 wrote tests/protocol/stored/0.3.3. It must go on fitting what is stored there.

Until the gate "upgraded" is open, a run does what its `case` begins with, so that it stays in some state. After that,
every run succeeds.
"""

import contextlib
import os
import sqlite3
import time
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import psycopg

from actors import App, Debounce, Event, Limit, Reject, RetryPolicy, Row, Snooze, Stop, current
from tests.lab.probe import gate, is_open, mark

app = App("stored", defaults={"retry": RetryPolicy(attempts=3, first="1h", longest="1h")})
registered = Event("stored.registered")
FOR_GOOD = "3650d"


def connect():
    location = os.environ["STORE_URL"]
    return contextlib.closing(psycopg.connect(location) if "://" in location else sqlite3.connect(location, timeout=30))


def act(case, **fields):
    if is_open("upgraded"):
        mark("ran", case=case, **fields)
        return
    mark("began", case=case)
    match case.split()[0]:
        case "reject":
            raise Reject(f"no address for {case}")
        case "fail":
            raise ValueError("on purpose")
        case "snooze":
            raise Snooze("1h")
        case "stop":
            raise Stop
        case "hang":
            current().progress(3, of=10, text="pages")
            gate("upgraded")
        case "hold":
            current().hold_back(FOR_GOOD)


@app.task(track=True, concurrency=5, keep_runs=FOR_GOOD)
def render(case: str, extra: Any = None) -> dict[str, Any]:
    act(case, extra=repr(extra))
    return {"case": case, "total": Decimal("9.90")}


@app.task(track=True, keep_runs=FOR_GOOD)
def join(case: str):
    act(case, parts=[part.state for part in current().after])


@app.task(limit=Limit("accounts", ordered=True, per="account"), concurrency=5)
def post(case: str, account: str):
    act(case, account=account)
    time.sleep(0.05)
    mark("posted", case=case, account=account)


@app.task(limit=Limit("calls", rate=f"1/{FOR_GOOD}", per="customer"))
def call(case: str, customer: int):
    act(case)


@app.task(debounce=Debounce("1h", per="document"))
def index(case: str, document: str):
    act(case)


@app.task(track=True, concurrency=5)
def report(case: str):
    act(case)


@app.task(track=True, once_per="case", concurrency=5, keep_keys=FOR_GOOD)
def charge(case: str):
    with connect() as db:
        is_first = current().once(db)
        db.commit()
    act(case, is_first=is_first)


@app.task(once_per="case", concurrency=5, keep_keys=FOR_GOOD)
def welcome(case: str, token: Any = None):
    act(case, token=repr(token))


@app.spare_line(welcome, start=0, every="200ms")
def users(after, limit):
    cases = ["done row", "fail row", "reject row", *["new row"] * is_open("upgraded")]
    created = datetime(2020, 1, 1, tzinfo=UTC)
    rows = [Row(number, created, {"case": case, "token": UUID(int=number)}) for number, case in enumerate(cases, 1)]
    mark("read", after=after)
    return rows[after:]


@app.task
def mail(case: str):
    act(case)


@app.on(registered)
def greet(case: str):
    act(case)


@app.on_dead
def alert(letter):
    mark("told", letter=letter.id, error=letter.error, body=letter.body.decode())
