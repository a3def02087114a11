"""An app that makes its schedule as it is imported."""

import os

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task(track=True)
def report() -> None:
    mark("report")


report.schedule("hourly", every="1h")
