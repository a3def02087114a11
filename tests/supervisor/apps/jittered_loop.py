import os

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.loop(cron="*/2 * * * * *", jitter="2s", missed="all")
def job():
    mark("ran")
