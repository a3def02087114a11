"""Adds the jobs whose work is in the store to the chaos run's app. The supervisors run this file."""

import os
import random
import time

import psycopg

from actors import Debounce, Event, Limit, current
from tests.lab.probe import fail, is_open, linger, mark, now, work
from tests.proof.chaos_app import app, mischief, patient, take_time, thrice, users
from tests.proof.long_handler import do_long_work

SCHEDULES = {"grid": {"every": 0.7}, "gaps": {"between": 1}, "clock": {"cron": "*/3 * * * * *"}}
HELD_SCHEDULE = {"name": "held", "every": 1}  # which long transactions change
BAD_SCHEDULE = {"name": "bad", "cron": "* * * * * *", "tz": "Europe/Berlin"}  # whose zone is then made an unknown one
ONE_USER_IN = 10  # is also a row for the spare line of `reshaped`
_CONNECTIONS = []

# The app has two releases, whose limits differ. A host loads whichever the driver has last deployed to it.
_IS_NEW_RELEASE = "PROBE_HOST" in os.environ and is_open(f"new-release-{os.environ['PROBE_HOST']}")
_RELEASE = "new" if _IS_NEW_RELEASE else "old"
RESIZED = {"old": 1, "new": 3}
_resized = Limit("resized", running=RESIZED[_RELEASE])
_rekeyed = Limit("rekeyed", ordered=True, rate="20/s", per=None if _IS_NEW_RELEASE else "account")
_reshaped = {"debounce": Debounce("1s", per="user")} if _IS_NEW_RELEASE else {"limit": Limit("reshaped", running=1)}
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
    parts = current().after  # first, since it can fail
    work()
    return sum(part.result or 0 for part in parts)


@app.task(limit=Limit("limited", running=2, rate="10/s", per="account"), concurrency=2, retry=patient)
def limited(account: int, seconds: float):
    work(seconds, _stumble, limit_key=account)


@app.task(limit=Limit("ordered", ordered=True, per="account"), concurrency=2, retry=patient)
def ordered(account: int, seconds: float):
    work(seconds, _stumble, limit_key=account)


@app.task(track=True, concurrency=2, retry=patient)
def scheduled(seconds: float):
    take_time(seconds, _stumble, wall=time.clock_gettime(time.CLOCK_REALTIME))  # the store's clock is never stepped


@app.task(track=True, concurrency=2, retry=thrice)
def yielding(seconds: float) -> str:
    """It never fails, and lasts longer than a stop's grace period. Some of its sends expire soon."""
    take_time(seconds)
    return "finished"


@app.task(track=True, concurrency=10, retry=patient)
def crowd():
    """It is sent in bursts, of one run and many joins that wait for it."""
    work()


@app.task(track=True, concurrency=3, retry=patient)
def cancellable(seconds: float) -> str:
    work(0, lambda: linger(seconds))
    return "finished"


@app.task(debounce=Debounce("2s", per="account", longest="6s"), concurrency=2, retry=patient)
def debounced(account: int, number: int) -> int:
    work(0.3, _stumble, limit_key=account)
    return number


@app.task(limit=Limit("perishable", running=1), retry=patient)
def perishable(seconds: float):
    work(seconds)


@app.task(retry=patient)
def fleeting(seconds: float):
    """It is not tracked, so the broker holds its work until that expires."""
    work(seconds)


@app.on(posted, track=True, retry=patient)
def audit(account: int, number: int) -> int:
    work(0, _stumble)
    return number


@app.on(posted, limit=Limit("ledger", ordered=True, per="account"), retry=patient)
def ledger(account: int, number: int) -> int:
    work(0, limit_key=account)
    return number


@app.task(limit=_resized, concurrency=3, retry=patient)
def resized():
    work(0.4, limit_key=0, running=_resized.running)


@app.task(limit=_resident, retry=patient)
def resident():
    work(0.4, limit_key=0)


@app.task(track=True, limit=_resident if _IS_NEW_RELEASE else None, retry=patient)
def newcomer():
    """Only the new release has it share a limit."""
    work(0.4, limit_key=0, release=_RELEASE)


@app.task(limit=_rekeyed, once_per="number", expires="1h", concurrency=3, retry=patient)
def rekeyed(account: int, number: int):
    """It has many options at once. The old release keeps each account's order, and the new one that of all."""
    take_time(0.1, _stumble, limit_key=account, key=number, release=_RELEASE)


@app.task(**_reshaped, once_per="user", concurrency=3, retry=patient)
def reshaped(user: int):
    """The old release limits it, and the new one debounces it. No two sends have one user, so all must run."""
    work(0.15, _stumble, key=user, release=_RELEASE)


@app.spare_line(reshaped, start=0, every="1s", lag="2s", trail="2m")
def some_users(after, limit):
    return users(after, limit, ONE_USER_IN)


@app.task(track=True, retry=patient)
def marathon(until: float):
    """Its run is under way when a long outage begins, and would last beyond it."""
    work(until - now())


def _pause_in_long_work():
    time.sleep(random.choice((0.01, 0.05, 0.3)))
    if mischief and (luck := random.random()) < 0.03:
        if luck < 0.005:
            os._exit(1)
        raise ValueError("on purpose")


@app.task(limit=Limit("stepwise", running=6), concurrency=3, retry=patient)
def stepwise():
    """It has many passes for each attempt, so it writes no `start` entries, and only promise 13 is asked of it."""
    do_long_work(mark, _pause_in_long_work, lambda: int.from_bytes(os.urandom(6)))


TRACKED = [credit, square, gather, limited, ordered, scheduled, cancellable, debounced, perishable, audit, ledger]
BY_RELEASE = [resized, newcomer, rekeyed, reshaped]  # the releases have different terms for these
TRACKED += [*BY_RELEASE, resident, marathon, yielding, crowd]
FROM_THE_STORE = [*TRACKED, relayed, fleeting]
