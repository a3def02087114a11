import ctypes
import os

from actors import App, RetryPolicy
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task(retry=RetryPolicy(attempts=1))
def asleep():
    ctypes.PyDLL(None).sleep(600)


@app.task
def computing():
    mark("start")
    sum(range(10**15))
