import os
import time

from actors import App, RetryPolicy
from tests.lab.probe import mark, work
from tests.process.apps.stubborn import hang

IS_STUBBORN = False

app = App(os.environ["APP_NAME"])


@app.task(group="both", timeout="1s", retry=RetryPolicy(attempts=1))
def stuck():
    mark("stuck")
    if IS_STUBBORN:
        hang()
    else:
        time.sleep(600)


@app.task(group="both", concurrency=2)
def long():
    work(10)
