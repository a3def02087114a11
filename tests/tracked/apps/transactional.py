import contextlib
import os
import sqlite3

from actors import App, Event, RetryPolicy, UsageError, current
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


URL = os.environ["STORE_URL"]
POSTGRES = URL.startswith("postgres")
happened = Event(app.name + ".happened")


@app.task(group="all")
def job(text: str):
    mark("ran", text=text)


@app.task(group="all", track=True)
def tracked(text: str):
    mark("ran", text=text)


@app.on(happened, group="all")
def listener(text: str):
    mark("ran", text=text)


@app.task(group="all", retry=RetryPolicy(first="50ms"))
def credit():
    with contextlib.closing(connect()) as db:
        if current().once(db):
            db.execute("insert into effects values (1)")
        db.commit() if current().attempt > 1 else db.rollback()
        if current().once(db, step="second"):
            db.execute("insert into effects values (2)")
        db.commit()
    mark("tried")
    if current().attempt < 4:
        raise RuntimeError


def connect(**options):
    import psycopg

    return psycopg.connect(URL, **options) if POSTGRES else sqlite3.connect(URL, timeout=30, **options)


def send_all(db, text):
    job.within(db).send(text)
    tracked.later("10ms").within(db).send(text)
    app.within(db).publish(happened, text=text)


async def send_all_async(db, text):
    await job.within(db).send_async(text)
    await tracked.within(db).send_many_async([{"text": text}])
    await app.within(db).publish_async(happened, text=text)


class Undo(Exception):
    pass


def error_of(call, *arguments):
    try:
        call(*arguments)
    except UsageError as error:
        return str(error)
