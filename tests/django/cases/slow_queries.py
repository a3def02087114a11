"""Jobs of each kind, which time out in a query if they are asked to."""

from asgiref.sync import sync_to_async
from django.db import connection, transaction

from actors import RetryPolicy
from actors.django import app, options
from actors.django.api import base
from tests.lab.probe import gate, mark

ONE_SHORT_ATTEMPT = {"timeout": "1s", "retry": RetryPolicy(attempts=1)}


def query(seconds):
    mark("query", seconds=seconds)
    with connection.cursor() as cursor:
        cursor.execute("select pg_sleep(%s)", [seconds])
    mark("answer")


@app.task(**ONE_SHORT_ATTEMPT)
def plain(seconds: int):
    query(seconds)


@app.task(concurrency=2, **ONE_SHORT_ATTEMPT)
def on_threads_in_atomic(seconds: int):
    with transaction.atomic():
        query(seconds)


@app.task(group="mixed", **ONE_SHORT_ATTEMPT)
async def beside_a_plain_job(seconds: int):
    await sync_to_async(query)(seconds)


@app.task(group="mixed")
def neighbour():
    gate("never")


@base.task
@options(name="djangos", **ONE_SHORT_ATTEMPT)
async def djangos(seconds):
    await sync_to_async(query)(seconds)


def send_each(seconds):
    for job in (plain, on_threads_in_atomic, on_threads_in_atomic, beside_a_plain_job):
        job.send(seconds)
    djangos.enqueue(seconds)
