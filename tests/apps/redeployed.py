"""An app whose tasks change as it is loaded again, by the gates that the test has opened."""

import os

from actors import App, Debounce, Limit, Reject, current
from tests.lab.probe import is_open, mark

app = App(os.environ["APP_NAME"])


def run(number: int = 0):
    if number < 0 and not is_open("mended"):
        raise Reject("broken")
    mark("ran", number=number, after=len(current().after))


name = "renamed" if is_open("renamed") else "ordered"
ordered = app.task(run, name=name, group="all", limit=Limit("one", running=1, ordered=True))
simple = app.task(run, name="simple", group="all", track=not is_open("untracked"))
scheduled = app.task(
    run, name="scheduled", group="all", track=True, debounce=Debounce("100ms") if is_open("debounced") else None
)
