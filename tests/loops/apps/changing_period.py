import os

from actors import App
from tests.lab.probe import mark

PERIOD = "1h"

app = App(os.environ["APP_NAME"])


@app.loop(every=PERIOD)
def job():
    mark("ran")
