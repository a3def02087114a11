"""The least that bare libraries must do for a job, where several files of cases compare with it."""

import contextlib
import os
import sqlite3
import time

import psycopg

from benchmarks.breadth.bench import APP_NAME

INSERT_RUN = f"""
    insert into perennial_runs (app, job, id, kind, state, body, sent, due, place)
    values ('{APP_NAME}', 'bare', %s, 'run', 'waiting', %s, %s, %s, %s)"""


def connect(bench):
    """A connection to the store that commits each statement, as durably as ours do."""
    if bench.store_url.startswith("postgresql://"):
        return bench.enter_context(psycopg.connect(bench.store_url, autocommit=True))
    return bench.enter_context(contextlib.closing(sqlite3.connect(bench.store_url, 30, isolation_level=None)))


def new_run(body=b'{"number":1}'):
    """The parameters of `INSERT_RUN`."""
    now = time.time()
    return os.urandom(16).hex(), body, now, now, now


def insert_run(db):
    """Adds a row to our own table, so that both sides pay for the same indexes."""
    return db.execute(INSERT_RUN.replace("%s", "?") if isinstance(db, sqlite3.Connection) else INSERT_RUN, new_run())
