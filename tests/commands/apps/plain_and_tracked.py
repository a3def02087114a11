import os

from actors import App, RetryPolicy
from tests.lab.probe import mark

WITH_OLD_TASK = False

app = App(os.environ["APP_NAME"])


@app.task(group="all", retry=RetryPolicy(attempts=1))
def plain(fail: bool = False):
    mark("ran")
    assert not fail


@app.task(group="all", track=True)
def tracked():
    mark("ran")


if WITH_OLD_TASK:

    @app.task(group="all")
    def old(): ...
