import os
import time

from actors import App
from tests.lab.probe import gate, mark

app = App(os.environ["APP_NAME"])


@app.on_start
def second_host_comes_late():
    if os.environ["PROBE_HOST"] == "b":
        gate("b")


@app.task
def job(number: int, gil: float = 0):
    mark("ran", number=number)
    if number == 100:
        any(map((time.monotonic() + gil).__lt__, iter(time.monotonic, None)))  # one C call, which computes
        gate("end")
        mark("returned")
