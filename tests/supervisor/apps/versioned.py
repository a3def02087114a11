import ctypes
import os
import time

from version import VERSION

from actors import App
from tests.lab.probe import gate, mark

FAULT = None
FORKS_SLOWLY = False
OTHER_TASKS = 0

app = App(os.environ["APP_NAME"])


@app.task
def job(wait: bool = False):
    mark("start", version=VERSION)
    if wait:
        gate("go")
    mark("end", version=VERSION)


for number in range(OTHER_TASKS):
    app.task(name=f"other{number}")(lambda: None)
if FORKS_SLOWLY:
    os.register_at_fork(before=lambda: time.sleep(0.1))
match FAULT:
    case "import raises":
        raise ZeroDivisionError
    case "on_start raises":
        app.on_start(lambda: 1 / 0)
    case "on_start crashes":
        app.on_start(lambda: ctypes.string_at(0))
    case "another name":
        app.name = "another"
