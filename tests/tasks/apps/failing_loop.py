import os

from actors import App, Reject
from tests.lab.probe import is_open, mark

app = App(os.environ["APP_NAME"])


@app.loop(every="1h")
def job():
    if not is_open("fixed"):
        raise Reject("no")
    mark("ran")
