import os

from actors import App, Event
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])

placed = Event(f"placed_{app.name}")


@app.task
def broken():
    mark("ran", name="broken")


@app.task
def healthy():
    mark("ran", name="healthy")


@app.on(placed)
def listener():
    mark("ran", name="listener")


@app.loop(every="1s")
def tick():
    mark("ran", name="tick")
