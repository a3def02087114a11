"""A handler whose own transaction holds the SQLite store's lock, and another that only runs meanwhile."""

import contextlib
import os
import sqlite3
import time

from actors import App
from actors.store import lease, sqlite
from tests.lab.probe import gate, mark

app = App(os.environ["APP_NAME"])
_SCALE = float(os.environ["LEASE"]) / lease.LEASE
lease.LEASE, lease.RENEWAL, sqlite.LOCK_LIMIT = (
    _SCALE * seconds for seconds in (lease.LEASE, lease.RENEWAL, sqlite.LOCK_LIMIT)
)


@app.task(track=True, processes=1)
def write_for(seconds: float):
    mark("start")
    with contextlib.closing(sqlite3.connect(os.environ["STORE_URL"], timeout=30)) as db, db:
        db.execute("begin immediate")
        time.sleep(seconds)
    mark("committed")


@app.task(track=True, processes=1)
def bystander():
    mark("start")
    gate("finish")
