"""The app whose store `benchmarks/on_call.py` fills."""

import os

from actors import App

app = App(os.environ["APP_NAME"])


def handle(order_id: int, customer: dict):
    pass


app.task(handle, name="send_receipt")
app.task(handle, name="charge", track=True, keep_runs="7d")
app.task(handle, name="sync", track=True)
app.task(handle, name="tick", track=True)
