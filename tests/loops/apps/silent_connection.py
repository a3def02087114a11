import os

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.loop(every="300ms")
def job():
    mark("ran")
