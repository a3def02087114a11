"""An app on which operators make mistakes. Once the gate is open, `sync` has been renamed and `part` is not tracked."""

import os

from actors import App, Debounce
from tests.lab.probe import is_open

app = App(os.environ["APP_NAME"])


def run(number: int = 0): ...


part = app.task(run, name="part", group="all", track=not is_open("deployed"))
join = app.task(run, name="join", group="all", track=True)
sync = app.task(run, name="sync_account" if is_open("deployed") else "sync", group="all", track=True)
debounced = app.task(run, name="debounced", group="all", debounce=Debounce("10ms"))
