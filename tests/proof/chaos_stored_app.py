"""Adds the jobs whose work is in the store to the chaos run's app. The supervisors run this file."""

import os
import random
import time

import psycopg

from actors import Limit, current
from tests.lab.probe import fail, work
from tests.proof.chaos_app import app, mischief, patient

SCHEDULES = {"grid": {"every": 0.7}, "gaps": {"between": 1}, "clock": {"cron": "*/3 * * * * *"}}
_CONNECTIONS = []


def _stumble():
    """Work in the store is scarce, so it fails more often than the rest."""
    if mischief and random.random() < 0.08:
        fail(random.choice(("raise", "raise", "raise", "exit")))


def _have_effect():
    if not _CONNECTIONS or _CONNECTIONS[0].closed:
        _CONNECTIONS[:] = [psycopg.connect(os.environ["STORE_URL"], autocommit=True, connect_timeout=5)]
    with (db := _CONNECTIONS[0]).transaction():
        if current().once(db):
            db.execute("insert into effects values (%s, %s)", (current().name, current().id))
        _stumble()
    _stumble()


@app.task(track=True, retry=patient)
def credit():
    work(0, _have_effect)


@app.task(retry=patient)
def relayed():
    work(0, _have_effect)


@app.task(track=True, retry=patient)
def gather() -> int:
    work()
    return 1


@app.task(limit=Limit("limited", running=2, rate="10/s", per="lane"), concurrency=2, retry=patient)
def limited(lane: int, seconds: float):
    work(seconds, _stumble, lane=lane)


@app.task(limit=Limit("ordered", ordered=True, per="lane"), concurrency=2, retry=patient)
def ordered(lane: int, seconds: float):
    work(seconds, _stumble, lane=lane)


@app.task(track=True, concurrency=2, retry=patient)
def scheduled(seconds: float):
    work(seconds, _stumble, wall=time.clock_gettime(time.CLOCK_REALTIME))  # the store's clock, which is never stepped


FROM_THE_STORE = [credit, relayed, gather, limited, ordered, scheduled]
