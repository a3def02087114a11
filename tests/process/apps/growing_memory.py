import os

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])

LEAKED = []


@app.task(memory="200MB")
def job():
    LEAKED.append(b"x" * 100_000_000)
    mark("ran")
