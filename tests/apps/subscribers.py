"""An event with three subscribers, and a task."""

import os

from actors import App, Event
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])
happened = Event(f"{app.name}.happened")


def note(number: int, padding: str = ""):
    mark("ran", number=number)


for name in "running", "full":
    app.on(happened, name=name)(note)
app.on(happened, name="stopped", track=True, keep_runs=0)(note)
task = app.task(note, name="task")


def connect():
    import psycopg

    return psycopg.connect(os.environ["STORE_URL"])
