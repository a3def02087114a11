import os

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.loop(cron="@yearly")
def report():
    mark("ran")
