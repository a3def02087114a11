import asyncio
import ctypes
import os

from actors import App, RetryPolicy
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])

twice = RetryPolicy(attempts=2, first="100ms")


@app.loop(every="1h", timeout="500ms", retry=twice)
def stuck():
    mark("ran")
    ctypes.PyDLL(None).sleep(600)  # holds the GIL too


@app.loop(every="1h", retry=twice)
def crashing():
    mark("ran")
    ctypes.string_at(0)


@app.loop(every="1h", timeout="200ms", retry=twice)
async def waiting():
    mark("ran")
    await asyncio.sleep(600)
