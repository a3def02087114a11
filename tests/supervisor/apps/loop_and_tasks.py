import os

from actors import App, RetryPolicy
from tests.lab.probe import mark

ODD_NAME = None

app = App(os.environ["APP_NAME"])


@app.loop(every="200ms")
def beat():
    mark("ran")


@app.task(retry=RetryPolicy(attempts=2, first=0))
def task(fail: bool = False):
    mark("ran")
    assert not fail


@app.task
def witness():
    mark("witness")


if ODD_NAME:
    app.loop(every="200ms", name=ODD_NAME)(lambda: None)
