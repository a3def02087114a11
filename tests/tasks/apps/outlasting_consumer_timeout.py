import os

from actors import App
from tests.lab.probe import work

app = App(os.environ["APP_NAME"])


@app.task(timeout="1m")
def task():
    work(11)


@app.loop(every="1h")
def loop():
    work(11)
