import os
import time

from actors import App, Limit, RetryPolicy, current
from tests.lab.probe import is_open, mark  # noqa: F401 (for the code that tests send)

WITH_GONE_TASK = False

app = App(os.environ["APP_NAME"])


@app.task(track=True, group="all", retry=RetryPolicy(attempts=1), keep_runs="1h")
def job(code: str = "None"):
    mark("ran", code=code)
    return eval(code)


@app.task(group="all", limit=Limit("one", running=1, ordered=True))
def limited():
    mark("limited")


@app.task(group="all")
def plain(): ...


def until_stopping():
    current().progress(3, of=10, text="rows")
    while not current().stopping:
        time.sleep(0.01)
    raise OSError


if WITH_GONE_TASK:

    @app.task(track=True)
    def gone(number: int = 0): ...
