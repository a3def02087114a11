"""Jobs that take over the signal handlers or Python's wake-up descriptor, each in its own way."""

import asyncio
import os
import signal

import uvloop

from actors import App
from tests.lab.probe import mark

asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
app = App(os.environ["APP_NAME"])


@app.on_stop
def stopping():
    mark("stopping")


async def wait_until_reclaimed():
    """The actor takes the signal back at its next heartbeat."""
    taken = signal.getsignal(signal.SIGTERM)
    while signal.getsignal(signal.SIGTERM) is taken:
        await asyncio.sleep(0.02)
    mark("ready")


@app.task
async def on_uvloop():
    mark("ready")


@app.task
async def with_a_loops_handler():
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, mark, "own handler")
    await wait_until_reclaimed()


@app.task
def without_a_descriptor():
    signal.set_wakeup_fd(-1)
    mark("ready")


@app.task
def ignoring():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    asyncio.run(wait_until_reclaimed())


@app.task
def calling_ours():
    def handler(number, frame):
        mark("own handler")
        ours(number, frame)

    ours = signal.signal(signal.SIGTERM, handler)
    asyncio.run(wait_until_reclaimed())


@app.task
async def never_ending():
    mark("ready")
    await asyncio.Event().wait()
