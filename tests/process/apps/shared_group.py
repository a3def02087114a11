import os
import time

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task(group="mail")
def bulk():
    time.sleep(0.01)
    mark("ran")


@app.task(group="mail")
async def urgent():
    mark("ran")


@app.task
def other(): ...
