import os

from actors import App, Event, RetryPolicy
from tests.lab.probe import is_open, mark

app = App(os.environ["APP_NAME"])

happened = Event(app.name + ".happened")


@app.on(happened)
def steady():
    mark("ran")


@app.on(happened, retry=RetryPolicy(attempts=2, first=0))
def shaky():
    mark("ran")
    assert is_open("fixed")
