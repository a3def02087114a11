import os

from actors import App, Event, RetryPolicy
from tests.lab.probe import gate, work

app = App(os.environ["APP_NAME"])

happened = Event(app.name + ".happened")


@app.loop(every="500ms", lease="8s")
def beat():
    work(0.05)


@app.on(happened, retry=RetryPolicy(attempts=2, first="200ms"))
def job(fail: bool = False, wait: bool = False):
    work(midway=lambda: wait and gate("go"))
    assert not fail
