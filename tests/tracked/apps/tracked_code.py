import asyncio
import os
import time
from dataclasses import dataclass
from uuid import UUID

from actors import App, Event, RetryPolicy, Snooze, Stop, current  # noqa: F401 (for the code that tests send)
from actors.store import lease
from tests.lab.probe import gate, is_open, mark  # noqa: F401 (for the code that tests send)

WITH_SLEEPER = False
GROUP_OF_JOB = "all"
LEASE = None
WITH_RARE_TASK = False

app = App(os.environ["APP_NAME"])


happened = Event(app.name + ".happened")
quick = RetryPolicy(attempts=2, first="50ms")


@dataclass
class Report:
    path: str
    id: UUID


@app.task(track=True, group=GROUP_OF_JOB, retry=quick, concurrency=4)
def job(code: str = "None"):
    mark("ran", code=code, after=[(each.state, each.result) for each in current().after])
    return eval(code)


@app.task(track=True, group="all")
def export(code: str) -> Report:
    return eval(code)


@app.on(happened, track=True, group="all")
def listener(number: int):
    mark("heard", number=number)


@app.task(group="all")
def plain():
    pass


def fail(error):
    raise error


def state(id, task=job):
    return task.status(id).state


def error_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


if WITH_SLEEPER:

    @app.task(track=True)
    async def sleeper():
        mark("ran")
        await asyncio.sleep(100)

    def until_stopping():
        while not current().stopping:
            time.sleep(0.01)


if LEASE:
    lease.LEASE, lease.RENEWAL = LEASE, 0.3

if WITH_RARE_TASK:

    @app.task(track=True, processes=(0, 1), keep_runs=0)
    def rare():
        return 7
