import asyncio
import os
import threading

from actors import App
from tests.lab.probe import gate, is_open, mark

IS_ASYNC = False

app = App(os.environ["APP_NAME"])


def plain():
    mark("start", thread=threading.get_ident())
    gate("go")
    mark("end")


async def awaited():
    mark("start", thread=threading.get_ident())
    while not is_open("go"):
        await asyncio.sleep(0.02)
    mark("end")


job = app.task(awaited if IS_ASYNC else plain, name="job", concurrency=5)
