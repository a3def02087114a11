import os

from actors import App, RetryPolicy, Snooze, current
from tests.lab.probe import is_open, mark

app = App(os.environ["APP_NAME"])

SNOOZED = []


@app.on_send
def tenant():
    return {"tenant": os.environ.get("TENANT", "none"), "token": "a name of ours", "CC": "one of the broker's"}


@app.task(retry=RetryPolicy(attempts=2, first="100ms"))
def job(number: int):
    run = current()
    mark("ran", headers=dict(run.headers), arguments=dict(run.arguments), sent=run.sent.timestamp())
    if not SNOOZED:
        SNOOZED.append(1)
        raise Snooze("100ms")
    assert is_open("mended")


@app.on_dead
def told(letter):
    mark("told", headers=dict(current().headers))
