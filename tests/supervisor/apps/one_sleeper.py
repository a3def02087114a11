import os

from actors import App
from tests.lab.probe import work

FAILS_ON_START = False

app = App(os.environ["APP_NAME"])
app.task(name="job", processes=(0, 1))(lambda: work())

if FAILS_ON_START:
    app.on_start(lambda: 1 / 0)
