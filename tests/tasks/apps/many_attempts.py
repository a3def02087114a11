import os

from actors import App, RetryPolicy
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task(retry=RetryPolicy(attempts=25, first="10ms", factor=1))
def job():
    mark("ran")
    raise ValueError
