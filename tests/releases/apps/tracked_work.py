"""Adds the kinds of work that release 0.3.3 keeps in its store."""

import contextlib
import os
import sqlite3

import psycopg
from plain_work import WAIT, act, app, mail, paused, registered, retry, welcome  # noqa: F401 (for producers)

from actors import Debounce, Limit, current
from tests.lab.probe import mark


@contextlib.contextmanager
def transaction():
    url = os.environ["STORE_URL"]
    with contextlib.closing(psycopg.connect(url) if "://" in url else sqlite3.connect(url, timeout=30)) as db, db:
        yield db


@app.task(track=True, retry=retry, concurrency=4)
def render(case: str) -> dict[str, str]:
    act(case)
    return {"of": case}


@app.task(track=True)
def join(case: str):
    act(case, parts=[part.result for part in current().after])


@app.task(limit=Limit("accounts", ordered=True), retry=retry, concurrency=4)
def post(case: str):
    act(case)


@app.task(limit=Limit("calls", rate="1/h"))
def call(case: str):
    act(case)


@app.task(debounce=Debounce(WAIT))
def index(case: str):
    act(case)


@app.task(track=True, retry=retry)
def charge(case: str):
    with transaction() as db:
        is_first = current().once(db)
    act(case, is_first=is_first)


@app.task(track=True)
def report(name: str):
    mark("slot", job=name)
