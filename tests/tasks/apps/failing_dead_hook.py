import os

from actors import App, Reject, RetryPolicy
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task
def job(number: int):
    raise Reject("no")


@app.on_dead(retry=RetryPolicy(attempts=2, first=0))
def alert(letter):
    mark("told", of=letter.job, body=letter.body.decode(), error=letter.error)
    os._exit(1)
