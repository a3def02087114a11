"""Tracked tasks whose rows a test damages, or whose endings are hard to store."""

import os

from actors import App, Limit, RetryPolicy, current
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])
no_retry = RetryPolicy(attempts=1)


def double(number: int) -> int:
    mark("ran", number=number)
    return 2 * number


plain = app.task(double, name="plain", track=True, group="all")
ordered = app.task(double, name="ordered", limit=Limit("in-order", per="number", ordered=True), group="all")


@app.task(track=True, retry=no_retry, group="all")
def odd_text(where: str) -> str:
    """PostgreSQL's text can hold no NUL, and no encoding has half of a surrogate pair."""
    if where == "error":
        raise RuntimeError("a NUL \0 and half a pair \ud800")
    if where == "progress":
        current().progress(1, text="a NUL \0 and half a pair \ud800")
    return "a NUL \0" if where == "result" else "fine"


@app.task(track=True, retry=no_retry)
def returns_or_crashes(number: int) -> int:
    mark("ran", number=number)
    if number % 100 == 99:
        os._exit(3)
    return number
