import ctypes
import os
import time

from actors import App, RetryPolicy
from tests.lab.probe import mark

HARM = "segfault"

app = App(os.environ["APP_NAME"])


@app.task(retry=RetryPolicy(attempts=2, first="100ms"), concurrency=4, timeout="3s")
def job(number: int):
    if number == 0:
        mark("harm")
        time.sleep(0.1)
        if HARM == "segfault":
            ctypes.string_at(0)
        else:
            time.sleep(600)
    time.sleep(0.7)
    mark("ran", number=number)
