import asyncio
import os
import signal
import time
from pathlib import Path

from actors import App, RetryPolicy, current
from tests.lab.probe import gate, is_open, mark

VERSION = 1

app = App(os.environ["APP_NAME"], defaults={"retry": RetryPolicy(attempts=2, first="50ms")})


def note(name: str) -> str:
    mark("step", name=name, version=VERSION)
    return name


@app.task(track=True)
def pipeline() -> list[object]:
    run = current()
    first = run.step("first", note, "first")
    run.sleep("nap", "50ms")
    approved = run.receive("approved", bool)
    return [first, approved, run.step(f"last {VERSION}", note, "last")]


@app.task(track=True)
def backfill() -> int:
    run = current()
    item = run.cursor("item", start=0)
    while VERSION == 1:
        item += 1
        mark("item", item=item)
        time.sleep(0.002)
        run.advance("item", item)
    return item


@app.task(track=True, timeout="1s")
def stuck() -> str:
    current().step("before", note, "before")
    return current().step("slow", lambda: note("slow") if current().attempt > 1 else gate("never"))


async def square(number: int) -> int:
    await asyncio.sleep(0.01 * (3 - number))
    mark("square", number=number)
    return number * number


@app.task(track=True)
async def crashing() -> list[int]:
    """Its actor is killed more often than it has attempts, but after new progress each time."""
    run = current()
    squares = await asyncio.gather(*(run.step_async(f"square {n}", square, n) for n in range(4)))
    for name in "abc":
        await run.step_async(name, note, name)
        if not is_open(name):
            Path(os.environ["PROBE_FILE"]).with_name(f"gate-{name}").touch()
            os.kill(os.getpid(), signal.SIGKILL)
    return squares


@app.task(track=True)
def with_secrets(pin_token: str) -> None:
    run = current()
    run.step("quoted", lambda: {"sent": pin_token, "password": "hunter22"})
    run.step("api token", lambda: "hunter22")
    run.step("large", note, "x" * 3000)
    run.advance("page", run.cursor("page", start=0) + 7)
    run.sleep("nap", "1h")
