import os

from actors import App
from tests.lab.probe import is_open, mark

app = App(os.environ["APP_NAME"])


@app.on_start
def connect():
    if not is_open("database"):
        raise OSError("the database is away")


@app.loop(every="1h")
def job():
    mark("ran")
