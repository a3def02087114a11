"""The least that bare libraries must do for a job, where several files of cases compare with it."""

import asyncio
import contextlib
import itertools
import os
import sqlite3
import time
import warnings

import pika
import psycopg
from pika.adapters.asyncio_connection import AsyncioConnection

from benchmarks.breadth.bench import APP_NAME

INSERT_RUN = f"""
    insert into perennial_runs (app, job, id, kind, state, body, sent, due, place)
    values ('{APP_NAME}', 'bare', %s, 'run', 'waiting', %s, %s, %s, %s)"""


_QUEUE = f"{APP_NAME}.bare"
_PERSISTENT = pika.BasicProperties(delivery_mode=2)


def publisher(bench):
    """Returns a function that publishes a body to a quorum queue, and waits for the confirm."""
    with warnings.catch_warnings(action="ignore"):  # this class is deprecated, and the quickest
        channel = bench.enter_context(pika.BlockingConnection(pika.URLParameters(bench.broker_url))).channel()
    channel.queue_declare(_QUEUE, durable=True, arguments={"x-queue-type": "quorum"})
    bench.callback(channel.queue_delete, _QUEUE)
    channel.confirm_delivery()
    return lambda body: channel.basic_publish("", _QUEUE, body, _PERSISTENT)


async def async_publisher(bench):
    """Like `publisher`, with pika on asyncio. The function returns a future."""
    publisher(bench)  # which makes the queue
    loop = asyncio.get_running_loop()
    ready = loop.create_future()
    unconfirmed = {}
    numbers = itertools.count(1)

    def confirmed(frame):
        last = frame.method.delivery_tag
        for number in [each for each in unconfirmed if each <= last] if frame.method.multiple else [last]:
            unconfirmed.pop(number).set_result(None)

    def opened(channel):
        channel.confirm_delivery(confirmed, lambda _: ready.set_result(channel))

    def publish(body):
        future = unconfirmed[next(numbers)] = loop.create_future()
        channel.basic_publish("", _QUEUE, body, _PERSISTENT)
        return future

    with warnings.catch_warnings(action="ignore"):
        AsyncioConnection(pika.URLParameters(bench.broker_url), lambda each: each.channel(on_open_callback=opened))
    channel = await ready
    return publish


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
