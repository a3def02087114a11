"""A job of each kind that has a queue."""

import os

from actors import App, Event
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])
placed = Event(f"placed_{app.name}")


@app.task
def job(number: int):
    mark("ran", number=number)


@app.on(placed)
def listener(number: int):
    mark("ran", number=number)


@app.loop(every="1h")
def tick():
    mark("ran")
