import os
import time

from actors import App
from tests.lab.probe import mark

WITH_KEYED_TASK = False
CLOCK_IS_AHEAD = False

app = App(os.environ["APP_NAME"])


@app.task
def job(number: int):
    mark("ran")


@app.loop(every="1h")
def tick(): ...


if WITH_KEYED_TASK:
    app.task(name="keyed", once_per="number")(lambda number: None)

if CLOCK_IS_AHEAD:
    real = time.time
    time.time = lambda: real() + 60
