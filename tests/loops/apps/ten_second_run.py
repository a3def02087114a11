import os
import time

from actors import App
from tests.lab.probe import mark

COMPUTES = False

app = App(os.environ["APP_NAME"])


@app.loop(every="1h")
def long():
    mark("start")
    end = time.monotonic() + 10
    if COMPUTES:
        while time.monotonic() < end:
            sum(range(1000))
    else:
        time.sleep(10)
    mark("end")
