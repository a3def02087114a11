import os

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task
def job(added: int = 0):
    mark("ran")


@app.task
def brand_new():
    mark("ran")
