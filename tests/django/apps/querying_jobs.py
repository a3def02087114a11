import asyncio

from asgiref.sync import sync_to_async
from django.db import connection, transaction

from actors.django import app
from tests.lab.probe import gate, mark


def query(what):
    with connection.cursor() as cursor:
        cursor.execute("select pg_backend_pid()")
        mark(what, session=cursor.fetchone()[0], in_atomic=connection.in_atomic_block)


@app.task
def plain(leak: bool = False):
    query("plain")
    if leak:
        transaction.atomic().__enter__()


@app.task(concurrency=2)
async def awaiting():
    await sync_to_async(query)("async")
    await asyncio.to_thread(gate, "end")
