"""Runs that show progress until a gate of their name opens, and a plain task to send in a transaction."""

import asyncio
import contextlib
import os
import time

from actors import App, current
from actors.tracked import runner
from tests.lab.probe import is_open, mark, work

app = App(os.environ["APP_NAME"])
runner.UNKNOWN_ROWS_EVERY = float(os.environ.get("UNKNOWN_ROWS_EVERY", "30"))


@app.task(track=True, processes=1, concurrency=int(os.environ.get("CONCURRENCY", "4")))
def job(name: str) -> str:
    def until_the_gate_opens():
        steps = 0
        while not is_open(name):
            current().progress(steps := steps + 1)
            time.sleep(0.05)

    work(0, until_the_gate_opens, name=name)
    return os.environ["PROBE_HOST"]


@app.task(track=True, processes=1)
def join(): ...


@app.task(processes=1)
def plain():
    mark("plain")


@app.task(track=True, concurrency=2)
async def slow_to_stop() -> int:
    mark("began")
    try:
        await asyncio.sleep(0 if is_open("stopped") else 100)
    finally:
        while not is_open("stopped"):
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0.02)
    return current().attempt
