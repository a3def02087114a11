"""The chaos run's sends in transactions: one producer that keeps dying, and one whose transactions are long."""

import contextlib
import itertools
import os
import random
import signal
import time

import psycopg

from actors import StoreUnavailable
from tests.lab.probe import is_open, mark, now
from tests.proof import chaos_stored_app as jobs

# Ways to damage a run's row, each with words that its dead letter's error must have.
_DAMAGES = {"details = 'no JSON'": "cannot be read", "body = 'no JSON'": "JSON"}
UNKNOWN_ZONE = "Nowhere/Atlantis"
_LONG_SECONDS = (12, 12, 12, 40)  # each is longer than the store lets one of the product's own statements wait


def _connect():
    return psycopg.connect(os.environ["STORE_URL"], autocommit=True, connect_timeout=5)


def set_up():
    """Makes the user's tables and the schedules."""
    with _connect() as db:
        db.execute("create table sends (job text, id text); create table effects (job text, id text)")
    for name, schedule in jobs.SCHEDULES.items():
        jobs.scheduled.schedule(name, arguments={"seconds": 0}, **schedule)
    jobs.scheduled.schedule(arguments={"seconds": 0}, **jobs.HELD_SCHEDULE)
    with _connect() as db, db.transaction():
        jobs.scheduled.within(db).schedule(arguments={"seconds": 0}, **jobs.BAD_SCHEDULE)
        zones = {"known": jobs.BAD_SCHEDULE["tz"], "unknown": UNKNOWN_ZONE}
        damage = "rule = replace(rule, %(known)s, %(unknown)s)"
        db.execute(f"update perennial_runs set {damage} where strpos(rule, %(known)s) > 0", zones)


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
    with _connect() as db:
        for name, schedule in jobs.SCHEDULES.items():  # new arguments must not move a schedule's slots
            jobs.scheduled.within(db).schedule(name, arguments={"seconds": chance.choice((0, 0.3, 1))}, **schedule)
        while not is_open("enough"):
            _transact(db, chance)
            time.sleep(0.5)


def _transact(db, chance):
    ending = chance.choices(("commit", "roll back", "die before", "die after"), (24, 4, 1, 1))[0]
    began = now()
    with db.transaction(force_rollback=ending == "roll back"):
        sends = _write_sends(db, chance, began)
        time.sleep(chance.choice((0, 0, 0, 0.6)))  # long enough for a poll to come by
        for send in sends:
            mark("offered", **send)
        _die_if(ending == "die before")
    _die_if(ending == "die after")
    for send in sends if ending != "roll back" else ():
        mark("sent", **send)


def produce_slowly(chance):
    """Each transaction holds its sends and one schedule for a long time, which must hold up nothing else."""
    for number, seconds in enumerate(itertools.cycle(_LONG_SECONDS), 1):
        if is_open("enough"):
            return
        with contextlib.suppress(psycopg.Error, StoreUnavailable), _connect() as db:
            _transact_slowly(db, chance, seconds, arguments={"seconds": number / 1e6})
        time.sleep(3)


def _transact_slowly(db, chance, seconds, arguments):
    began = now()
    try:
        with db.transaction():
            jobs.scheduled.within(db).schedule(arguments=arguments, **jobs.HELD_SCHEDULE)
            sends = _write_sends(db, chance, began)
            while now() < began + seconds and not is_open("enough"):
                time.sleep(0.1)
            for send in sends:
                mark("offered", **send)
    finally:
        mark("held", job=jobs.scheduled.name, name=jobs.HELD_SCHEDULE["name"], began=began)
    for send in sends:
        mark("sent", **send)


def _write_sends(db, chance, began):
    """Writes a row of the user's own beside each. Gives the fields of their entries."""
    sends = []
    for job, id, fields in _sends(db, chance):
        db.execute("insert into sends values (%s, %s)", (job.name, id))
        sends.append({"job": job.name, "id": id, "began": began, "relayed": not job.is_tracked, **fields})
    return sends


def _die_if(condition):
    if condition and jobs.mischief:
        os.kill(os.getpid(), signal.SIGKILL)


def _bad_rows(db, chance):
    """They go ahead of good rows of the same job, and of the same key."""
    for damage, words in _DAMAGES.items():
        job, *arguments = chance.choice(((jobs.credit,), (jobs.ordered, chance.randrange(2), 0)))
        id = job.within(db).send(*arguments)
        db.execute(f"update perennial_runs set {damage} where id = %s", (id,))
        yield job, id, {"bad": words}


def _sends(db, chance):
    if jobs.mischief and chance.random() < 0.3:
        yield from _bad_rows(db, chance)
    credits = jobs.credit.within(db).send_many([{}] * 2)
    yield from ((jobs.credit, id, {}) for id in credits)
    yield jobs.relayed, jobs.relayed.within(db).send(), {}
    if chance.random() < 0.4:
        numbers = chance.sample(range(1000), 2)
        failures = ["", chance.choice(("",) * 6 + ("raise", "exit"))]  # a part that always fails takes its join along
        parts = [jobs.square.within(db).send(*arguments) for arguments in zip(numbers, failures, strict=True)]
        yield from ((jobs.square, id, {"result": number**2}) for id, number in zip(parts, numbers, strict=True))
        fields = {"after": credits + parts, "result": sum(number**2 for number in numbers)}
        yield jobs.gather, jobs.gather.within(db).after(credits + parts).send(), fields
    account = chance.randrange(2)
    yield jobs.ordered, jobs.ordered.within(db).send(account, chance.choice((0, 0, 1.2))), {"limit_key": account}
    if chance.random() < 0.05:  # many short runs meet the rate, and a few long ones the number at once
        count, seconds = chance.choice(((40, 0), (6, 0.8)))
        for id in jobs.limited.within(db).send_many([{"account": account, "seconds": seconds}] * count):
            yield jobs.limited, id, {"limit_key": account}
