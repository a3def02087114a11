import os

from actors import App, RetryPolicy
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task(retry=RetryPolicy(attempts=2, first="100ms"))
def job(number: int, bad: bool = False):
    mark("ran", number=number, bad=bad)
    if bad:
        os._exit(3)
