import os
from pathlib import Path

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


os.environ.update(line.split("=", 1) for line in Path(".env").read_text().split())


@app.task(once_per="number")
def job(number: int):
    mark("ran")
