import os

from actors import App
from tests.lab.probe import gate, mark, work

app = App(os.environ["APP_NAME"])


@app.loop(every="1h")
def hourly():
    work(midway=lambda: gate("go"))


@app.loop(cron="@yearly")
def yearly():
    mark("ran")
