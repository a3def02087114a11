"""Spare lines over a table of a thousand old rows, for handlers with various options."""

import asyncio
import os
from datetime import UTC, datetime

from actors import App, Limit, Row
from tests.lab.probe import is_open, mark

app = App(os.environ["APP_NAME"])


def rows_up_to(last):
    def read(after, limit):
        numbers = range(after + 1, min(after + limit, last() if callable(last) else last) + 1)
        mark("read", after=after)
        return [Row(number, datetime(2020, 1, 1, tzinfo=UTC), {"user": number}) for number in numbers]

    return read


def welcome(user: int):
    mark("ran", user=user)


limited = app.task(welcome, name="limited", once_per="user", limit=Limit("mail", rate="1/m"), concurrency=5)
app.spare_line(limited, name="for_limited", start=0, every="200ms")(rows_up_to(20))


@app.task(once_per="user", concurrency=2)
async def slow(user: int):
    mark("ran", user=user)
    await asyncio.sleep(0.1)  # the line gets a turn to read after each run
    while user > 30 and not is_open("go"):
        await asyncio.sleep(0.02)


app.spare_line(slow, name="for_slow", start=0, every="200ms", batch=10)(rows_up_to(1000))

shared = app.task(welcome, name="shared", once_per="user")
app.spare_line(shared, name="first", group="lines", start=0, every="200ms")(rows_up_to(1))
app.spare_line(shared, name="second", group="lines", start=1, every="200ms")(
    rows_up_to(lambda: 3 if is_open("more") else 2)
)
