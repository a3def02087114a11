import os
import time

from actors import App, RetryPolicy
from tests.lab.probe import gate, mark
from tests.process.apps.stubborn import hang

app = App(os.environ["APP_NAME"])


@app.task(group="both", timeout="200ms", retry=RetryPolicy(attempts=1))
def stuck():
    mark("stuck")
    hang()


@app.task(group="both", concurrency=2, retry=RetryPolicy(attempts=1))
def long():
    mark("start")
    gate("go")
    time.sleep(2.5)  # longer than it could live beside the other
    mark("end")
