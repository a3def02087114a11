import functools
import os

from actors import App
from tests.process.apps.decorators import Timed

app = App(os.environ["APP_NAME"])


@(lambda function: function)
@app.task
@functools.cache
def registered(): ...


@app.loop(every=5, name="often")
@app.task
def stacked(): ...


def plain():
    plain_task.send()


plain_task = app.task(plain)
timed = Timed(registered)
