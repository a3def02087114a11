import os

from actors import App
from tests.lab.probe import is_open, work

app = App(os.environ["APP_NAME"])


@app.loop(between="100ms")
def long():
    work(0 if is_open("quick") else 20)
