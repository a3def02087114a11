import os

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task
def job(sender: str):
    mark("ran", sender=sender)
