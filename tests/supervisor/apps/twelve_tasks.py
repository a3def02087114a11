import os

from actors import App
from tests.lab.probe import mark, work

WITH_KEPT_TASK = False
MARKS_WAKING_AND_LEAVING = False

app = App(os.environ["APP_NAME"])

for number in range(12):
    app.task(name=f"job{number}")(lambda seconds=0: work(seconds))

if WITH_KEPT_TASK:
    app.task(name="kept", processes=1)(lambda: None)
    app.on_stop(lambda: mark("left"))

if MARKS_WAKING_AND_LEAVING:
    app.on_start(lambda: mark("woke"))
    app.on_stop(lambda: mark("left"))
