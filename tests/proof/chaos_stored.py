"""The chaos run's work in the store: a producer of transactions that keeps dying, and what the driver asks of it."""

import contextlib
import os
import random
import signal
import time

import psycopg

from actors import StoreUnavailable
from tests.lab.probe import is_open, mark, now
from tests.proof import chaos_stored_app as jobs

_TABLES = "create table sends (job text, id text); create table effects (job text, id text)"
_WORKERS = 2 * 3 * jobs.limited.concurrency  # on three hosts, each of which may be in a reload


def declare(url, mark):
    """Makes the user's tables, and tells the checker what to expect."""
    with psycopg.connect(url) as db:
        db.execute(_TABLES)
    mark("task", job="relayed", attempts=jobs.patient.attempts, once=True, relayed=True)
    mark("tracked", job="credit", once=True, patience=10)
    mark("tracked", job="gather", result=True)
    for job in "limited", "ordered", "scheduled":
        mark("tracked", job=job)
    mark("limit", name="limited", jobs=["limited"], running=2, interval=jobs.limited.limit.interval, workers=_WORKERS)
    mark("limit", name="ordered", jobs=["ordered"], running=1, ordered=True)
    for name, schedule in jobs.SCHEDULES.items():
        mark("schedule", job="scheduled", name=name, **schedule)


def read_tables(url):
    """As entries. Only the database knows which transactions have committed."""
    with psycopg.connect(url) as db:
        return [
            {"what": what, "t": now(), "job": job, "id": id}
            for what, table in (("committed", "sends"), ("effect", "effects"))
            for job, id in db.execute(f"select job, id from {table}")
        ]


def produce(chance):
    """Each life of the producer is a process of its own."""
    while not is_open("enough"):
        seed = chance.random()
        if not (pid := os.fork()):
            with contextlib.suppress(psycopg.Error, StoreUnavailable):
                _live(random.Random(seed))
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status <= 0, "the producer met an error that no fault explains"
        if status:
            mark("producer killed")
        time.sleep(0.2)


def _live(chance):
    if jobs.mischief:
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(1, 10))  # which kills it, wherever it is
    with psycopg.connect(os.environ["STORE_URL"], autocommit=True, connect_timeout=5) as db:
        for name, schedule in jobs.SCHEDULES.items():  # new arguments must not move a schedule's slots
            jobs.scheduled.within(db).schedule(name, arguments={"seconds": chance.choice((0, 0.3, 1))}, **schedule)
        while not is_open("enough"):
            _transact(db, chance)
            time.sleep(0.5)


def _transact(db, chance):
    ending = chance.choices(("commit", "roll back", "die before", "die after"), (24, 4, 1, 1))[0]
    began, sends = now(), []
    with db.transaction(force_rollback=ending == "roll back"):
        for job, id, fields in _sends(db, chance):
            db.execute("insert into sends values (%s, %s)", (job.name, id))
            sends.append({"job": job.name, "id": id, "began": began, "relayed": not job.is_tracked, **fields})
        time.sleep(chance.choice((0, 0, 0, 0.6)))  # long enough for a poll to come by
        for send in sends:
            mark("offered", **send)
        _die_if(ending == "die before")
    _die_if(ending == "die after")
    for send in sends if ending != "roll back" else ():
        mark("sent", **send)


def _die_if(condition):
    if condition and jobs.mischief:
        os.kill(os.getpid(), signal.SIGKILL)


def _sends(db, chance):
    credits = jobs.credit.within(db).send_many([{}] * 2)
    yield from ((jobs.credit, id, {}) for id in credits)
    yield jobs.relayed, jobs.relayed.within(db).send(), {}
    if chance.random() < 0.3:
        yield jobs.gather, jobs.gather.within(db).after(credits).send(), {"after": credits}
    lane = chance.randrange(2)
    yield jobs.ordered, jobs.ordered.within(db).send(lane, chance.choice((0, 0, 1.2))), {"lane": lane}
    if chance.random() < 0.05:  # many short runs meet the rate, and a few long ones the number at once
        count, seconds = chance.choice(((40, 0), (6, 0.8)))
        for id in jobs.limited.within(db).send_many([{"lane": lane, "seconds": seconds}] * count):
            yield jobs.limited, id, {"lane": lane}
