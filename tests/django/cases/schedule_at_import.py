"""A jobs module that makes its schedule as it is imported."""

import threading

from actors.django import app
from tests.lab.probe import mark


@app.task(track=True)
def report() -> None:
    mark("report")


report.schedule("hourly", every="1h")


def has_no_thread():
    assert threading.active_count() == 1
