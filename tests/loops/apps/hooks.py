import asyncio
import os

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.on_start
async def connect():
    app.loop_seen = asyncio.get_running_loop()
    mark("connected")


@app.around
def tidy():
    mark("before")
    try:
        yield
    finally:
        mark("after")


@app.loop(every="100ms")
async def job():
    mark("ran", same=asyncio.get_running_loop() is app.loop_seen)
