import os

from actors import App, Reject, RetryPolicy, Snooze, Stop
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])

quick = RetryPolicy(attempts=3, first="100ms")


@app.loop(every="1s", retry=quick)
def failing():
    mark("ran")
    raise ValueError("no luck")


@app.loop(every="1s", retry=quick)
def rejecting():
    mark("ran")
    raise Reject("bad data")


@app.loop(every="1h", retry=quick)
def snoozing():
    mark("ran")
    raise Snooze("200ms")


@app.loop(every="100ms")
def stopping():
    mark("ran")
    raise Stop("enough")
