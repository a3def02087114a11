import os
import time

from actors import App
from tests.lab.probe import mark

CLOCK_IS_A_YEAR_AHEAD = False

app = App(os.environ["APP_NAME"])


@app.loop(cron="* * * * * *")
def job():
    mark("ran")


if CLOCK_IS_A_YEAR_AHEAD:
    time.time = lambda real=time.time: real() + 365 * 86400
