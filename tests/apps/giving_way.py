"""Long runs that watch for a stop or a reload. Each goes on until the test opens the gate "end"."""

import asyncio
import os
import time

from actors import App, RetryPolicy, Stop, current
from tests.lab.probe import gate, is_open, mark

app = App(os.environ["APP_NAME"])
no_retry = RetryPolicy(attempts=1)


def watch_stopping():
    mark("began")
    if is_open("stubborn"):
        gate("end")
    while not is_open("end"):
        if current().stopping:
            raise Stop
        time.sleep(0.01)
    mark("finished")


def pass_checkpoints():
    mark("began")
    while not is_open("end"):
        try:
            current().checkpoint()
        except Exception:
            mark("swallowed")
        time.sleep(0.01)
    mark("finished")


async def pass_checkpoints_in_a_task_group():
    async def work():
        while not is_open("end"):
            current().checkpoint()
            await asyncio.sleep(0.01)

    mark("began")
    async with asyncio.TaskGroup() as group:
        group.create_task(work())
    mark("finished")


plain = app.task(watch_stopping, name="plain", retry=no_retry, expires="5s", processes=(0, 1))
other = app.task(pass_checkpoints, name="other", retry=no_retry, processes=(0, 1))
keyed = app.task(pass_checkpoints, name="keyed", retry=no_retry, once_per=lambda: "only")
tracked = app.task(watch_stopping, name="tracked", retry=no_retry, track=True, expires="5s")
scheduled = app.task(watch_stopping, name="scheduled", retry=no_retry, track=True, expires="5s")
awaited = app.task(pass_checkpoints_in_a_task_group, name="awaited", retry=no_retry, track=True)
hourly = app.loop(every="1h", name="hourly", retry=no_retry)(watch_stopping)


@app.task(track=True)
def join():
    mark("joined")
