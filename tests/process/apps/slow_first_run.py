import os

from actors import App
from tests.lab.probe import gate, mark

app = App(os.environ["APP_NAME"])


@app.task(processes=2)
def job(slow: bool = False):
    if slow:
        gate("never")
    mark("ran")
