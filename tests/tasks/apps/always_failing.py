import os

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task
def job(bad: bool):
    mark("ran", bad=bad)
    assert not bad
