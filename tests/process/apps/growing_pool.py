import os

from actors import App
from tests.lab.probe import gate, mark

app = App(os.environ["APP_NAME"])


@app.task(processes=(1, 3))
def job(wait: str):
    mark("start")
    gate(wait)
    mark("end")
