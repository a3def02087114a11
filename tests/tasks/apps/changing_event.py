import os

from actors import App, Event
from tests.lab.probe import mark

EVENT = "old"

app = App(os.environ["APP_NAME"])

old, new = Event(app.name + ".old"), Event(app.name + ".new")


@app.on(old if EVENT == "old" else new)
def handle(which: str):
    mark("ran", which=which)
