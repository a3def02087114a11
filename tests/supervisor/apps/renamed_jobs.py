import os

from actors import App
from tests.lab.probe import mark

PREFIX = "old"

app = App(os.environ["APP_NAME"])


@app.loop(every="200ms", name=f"{PREFIX}_loop")
def loop():
    mark("ran")


@app.task(name=f"{PREFIX}_task")
def task(): ...
