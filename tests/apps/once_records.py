"""Runs that call `once` and then end in some way other than success. Records and keys are kept for a second."""

import contextlib
import os
import sqlite3
import time

from actors import App, Reject, RetryPolicy, Stop, current
from tests.lab.probe import is_open, mark

app = App(os.environ["APP_NAME"], defaults={"keep_keys": "1s", "retry": RetryPolicy(first="1h", longest="1h")})


def record_and(then: str):
    with contextlib.closing(sqlite3.connect(os.environ["STORE_URL"], timeout=30)) as db, db:
        assert current().once(db)
    mark("recorded", then=then)
    if then == "stop":
        raise Stop
    if then == "die":
        raise Reject("no")
    if then == "fail":
        raise ValueError("no")
    while then == "run on":
        current().checkpoint()
        time.sleep(0.02)


plain = app.task(record_and, name="plain", group="all")
tracked = app.task(record_and, name="tracked", group="all", track=True)
if not is_open("removed"):
    keyed = app.task(record_and, name="keyed", group="all", once_per="then", keep_keys="1h")
