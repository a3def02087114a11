import os

from actors import App, Reject
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task
def job():
    mark("ran")
    raise Reject("no")
