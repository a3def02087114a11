"""JOBS tracked jobs, each in an actor of its own, whose runs go on until a gate opens."""

import os
import time

from actors import App, current
from actors.store import lease
from tests.lab.probe import is_open, mark

app = App(os.environ["APP_NAME"])
lease.LEASE = float(os.environ.get("LEASE", lease.LEASE))


@app.task(track=True, processes=1)
def follow_up():
    mark("followed up")


def busy():
    mark("start")
    follow_up.send()
    steps = 0
    while not is_open("finish"):
        current().progress(steps := steps + 1)
        time.sleep(0.3)


jobs = [app.task(busy, name=f"busy{number}", track=True, processes=1) for number in range(int(os.environ["JOBS"]))]
