import os

from actors import App, Limit, RetryPolicy, Stop, current  # noqa: F401 (for the code that tests send)
from tests.lab.probe import work

app = App(os.environ["APP_NAME"])


@app.task(track=True, concurrency=8, retry=RetryPolicy(attempts=2, first="20ms"))
def sync(account: int, seconds: float = 0, code: str = ""):
    work(seconds, lambda: exec(code), account=account)


@app.task(limit=Limit("one", running=1, per="account"))
def limited(account: int):
    work(account=account)


def fail(error):
    raise error


def only(name):
    return next(each for each in sync.schedules() if each.name == name)
