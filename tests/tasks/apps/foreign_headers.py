import os

from actors import App, RetryPolicy, current
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task(retry=RetryPolicy(attempts=2, first="100ms"))
def job():
    mark("ran", headers=dict(current().headers))
    assert current().attempt == 2
