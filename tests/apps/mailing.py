"""An app that sends mail in each way that a store can make it do so."""

import contextlib
import os
import sqlite3
from datetime import UTC, datetime

import psycopg

from actors import App, Row
from tests.lab.probe import is_open, mark

app = App(os.environ["APP_NAME"])


@app.task(track=True, group="mail")
def mail(case: str):
    mark("mailed", case=case)


@app.task(group="mail")
def notify(case: str):
    mark("mailed", case=case)


@app.task(once_per="user", group="mail")
def welcome(user: int):
    mark("mailed", case=f"user {user}")


@app.spare_line(welcome, start=0, every="200ms", lag="1ms", group="mail")
def users(after, limit):
    rows = [Row(1, datetime(2020, 1, 1, tzinfo=UTC), {"user": 1})]
    if is_open("second user"):
        rows.append(Row(2, datetime.fromtimestamp(datetime.now(UTC).timestamp() - 0.01, UTC), {"user": 2}))
    return rows[after:]


def leave_work():
    mail.send("run")
    mail.schedule("digest", every="1h", arguments={"case": "slot"})
    url = os.environ["STORE_URL"]
    with contextlib.closing(psycopg.connect(url) if "://" in url else sqlite3.connect(url, timeout=30)) as db:
        notify.within(db).send("outbox")
        db.commit()
