"""Adds the jobs whose work is in the store to the chaos run's app. The supervisors run this file."""

import os
import random
import time

import psycopg

from actors import Debounce, Event, Limit, current
from tests.lab.probe import fail, is_open, now, work
from tests.proof.chaos_app import app, mischief, patient, thrice

SCHEDULES = {"grid": {"every": 0.7}, "gaps": {"between": 1}, "clock": {"cron": "*/3 * * * * *"}}
HELD_SCHEDULE = {"name": "held", "every": 1}  # which long transactions change
_CONNECTIONS = []

# The app has two releases, whose limits differ. A host loads whichever the driver has last deployed to it.
_IS_NEW_RELEASE = "PROBE_HOST" in os.environ and is_open(f"new-release-{os.environ['PROBE_HOST']}")
RESIZED = {"old": 1, "new": 3}
_resized = Limit("resized", running=RESIZED["new" if _IS_NEW_RELEASE else "old"])
_resident = Limit("resident", running=1)

posted = Event("chaos.posted")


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


@app.task(track=True, retry=thrice)
def square(number: int, fails: str = "") -> int:
    work(0, (lambda: fail(fails)) if fails else _stumble)
    return number**2


@app.task(track=True, retry=patient)
def gather() -> int:
    work()
    return sum(part.result or 0 for part in current().after)


@app.task(limit=Limit("limited", running=2, rate="10/s", per="lane"), concurrency=2, retry=patient)
def limited(lane: int, seconds: float):
    work(seconds, _stumble, lane=lane)


@app.task(limit=Limit("ordered", ordered=True, per="lane"), concurrency=2, retry=patient)
def ordered(lane: int, seconds: float):
    work(seconds, _stumble, lane=lane)


@app.task(track=True, concurrency=2, retry=patient)
def scheduled(seconds: float):
    work(seconds, _stumble, wall=time.clock_gettime(time.CLOCK_REALTIME))  # the store's clock, which is never stepped


def _wait_unless_stopping(seconds):
    end = now() + seconds
    while now() < end:
        current().checkpoint()
        time.sleep(0.05)


@app.task(track=True, concurrency=3, retry=patient)
def cancellable(seconds: float) -> str:
    work(0, lambda: _wait_unless_stopping(seconds))
    return "finished"


@app.task(debounce=Debounce("2s", per="lane", longest="6s"), concurrency=2, retry=patient)
def debounced(lane: int, number: int) -> int:
    work(0.3, _stumble, lane=lane)
    return number


@app.task(limit=Limit("perishable", running=1), retry=patient)
def perishable(seconds: float):
    work(seconds)


@app.task(retry=patient)
def fleeting(seconds: float):
    """It is not tracked, so the broker holds its work until that expires."""
    work(seconds)


@app.on(posted, track=True, retry=patient)
def audit(lane: int, number: int) -> int:
    work(0, _stumble)
    return number


@app.on(posted, limit=Limit("ledger", ordered=True, per="lane"), retry=patient)
def ledger(lane: int, number: int) -> int:
    work(0, lane=lane)
    return number


@app.task(limit=_resized, concurrency=3, retry=patient)
def resized():
    work(0.4, lane=0, running=_resized.running)


@app.task(limit=_resident, retry=patient)
def resident():
    work(0.4, lane=0)


@app.task(track=True, limit=_resident if _IS_NEW_RELEASE else None, retry=patient)
def newcomer():
    """Only the new release has it share a limit."""
    work(0.4, lane=0 if _IS_NEW_RELEASE else None)


@app.task(track=True, retry=patient)
def marathon(until: float):
    """Its run is under way when a long outage begins, and would last beyond it."""
    work(until - now())


TRACKED = [credit, square, gather, limited, ordered, scheduled, cancellable, debounced, perishable, audit, ledger]
TRACKED += [resized, resident, newcomer, marathon]
FROM_THE_STORE = [*TRACKED, relayed, fleeting]
