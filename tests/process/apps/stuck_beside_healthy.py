import os

from actors import App, RetryPolicy
from tests.lab.probe import gate, mark
from tests.process.apps.stubborn import hang

app = App(os.environ["APP_NAME"])


@app.on_start
def up():
    mark("up")


@app.task(group="both", timeout="300ms", retry=RetryPolicy(attempts=1))
def stuck():
    mark("stuck")
    hang()


@app.task(group="both", concurrency=5)
def healthy(number: int):
    mark("start", number=number)
    if number < 3:
        gate("go")
    mark("end", number=number)
