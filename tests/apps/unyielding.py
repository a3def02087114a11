"""Long runs that do not give way at a stop. Each goes on until the test opens the gate "end"."""

import os

from actors import App
from tests.lab.probe import gate, mark

app = App(os.environ["APP_NAME"])


def run():
    mark("began")
    gate("end")


plain = app.task(run, name="plain")
tracked = app.task(run, name="tracked", track=True)
