import os

from actors import App, Event
from tests.lab.probe import gate, mark

TRACK = False

app = App(os.environ["APP_NAME"])

happened = Event(app.name + ".happened")


@app.on(happened, track=TRACK)
def handle():
    mark("ran")
    gate("end")
