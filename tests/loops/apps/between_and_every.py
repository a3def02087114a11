import asyncio
import os

from actors import App
from tests.lab.probe import mark, work

app = App(os.environ["APP_NAME"])


@app.loop(between="300ms")
async def polite():
    mark("start")
    await asyncio.sleep(0.2)
    mark("end")


@app.loop(every="200ms")
def slow():
    work(1)
