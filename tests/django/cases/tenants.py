"""Jobs for django-tenants. Each schema has a table `who`, which holds that schema's name."""

from asgiref.sync import async_to_sync, sync_to_async
from django.db import OperationalError, connection, transaction
from django_tenants.utils import schema_context

from actors import RetryPolicy
from actors.django import app
from tests.lab.probe import gate, mark


def read(wanted):
    with connection.cursor() as cursor:
        cursor.execute("select name from who")
        mark("read", wanted=wanted, found=cursor.fetchone()[0])


@app.task(group="mixed")
def plain(wanted: str, then: str = ""):
    read(wanted)
    if then:
        connection.set_schema(then)


async def read_and_pass_on(wanted, then):
    await sync_to_async(read)(wanted)
    mark("read", wanted=wanted, found=connection.schema_name)
    await plain.send_async(wanted)
    if then:
        await sync_to_async(lambda: connection.set_schema(then))()


@app.task
async def awaiting(wanted: str, then: str = ""):
    await read_and_pass_on(wanted, then)


@app.task(group="mixed")
async def beside_a_plain_job(wanted: str, then: str = ""):
    await read_and_pass_on(wanted, then)


@app.task(once_per="user_id", group="mixed")
def greet(user_id: int):
    mark("greet", schema=connection.schema_name)


@app.task(group="mixed", timeout="1s", retry=RetryPolicy(attempts=1))
async def outlived():
    def read_late():
        gate("late")
        try:
            read("late")
        except OperationalError:
            mark("refused")

    try:
        await sync_to_async(read_late)()
    finally:
        mark("timed out")


def make_schemas():
    with connection.cursor() as cursor:
        for name in ("public", "red", "blue"):
            cursor.execute(f"create schema if not exists {name}; create table {name}.who as select '{name}' as name")


def send_as_each_tenant():
    for schema in ("red", "blue"):
        with schema_context(schema):
            greet.send(1)
    with schema_context("red"):
        outlived.send()
    for job in (plain, awaiting, beside_a_plain_job):
        with schema_context("red"), transaction.atomic():
            job.send("red")
        with schema_context("blue"):
            async_to_sync(job.send_async)("blue")


def send_one_that_sets_a_schema():
    for job in (plain, awaiting, beside_a_plain_job):
        job.send("public", then="red")
        job.send("public")
