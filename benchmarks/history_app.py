"""The app of `history.py`: the same task that does nothing, with and without a history."""

import time

from actors import App
from benchmarks.breadth.bench import APP_NAME, note

app = App(APP_NAME)


def noop(order_id: int):
    if order_id < 0:
        note(time.monotonic())


listed = app.task(name="listed", processes=1)(noop)
unlisted = app.task(name="unlisted", processes=1, history=False)(noop)
