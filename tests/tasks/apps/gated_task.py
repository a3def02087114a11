import os

from actors import App
from tests.lab.probe import gate, mark

app = App(os.environ["APP_NAME"])


@app.task
def job(wait: str):
    mark("start", wait=wait)
    gate(wait)
    mark("end", wait=wait)
