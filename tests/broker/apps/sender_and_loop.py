import os

from actors import App, RetryPolicy, current
from tests.lab.probe import gate, mark, work

app = App(os.environ["APP_NAME"])


@app.task(retry=RetryPolicy(first="100ms"))
def job(fails: bool = False, waits: bool = False):
    if waits:
        mark("waiting")
        gate("alarm")
    if fails and current().attempt == 1:
        mark("failed")
        raise RuntimeError
    work()


@app.loop(every="200ms")
def beat():
    mark("beat")


@app.task(retry=RetryPolicy(attempts=1))
def sender():
    mark("sending")
    job.send()
