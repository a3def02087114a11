import os
import time

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])

app.task(name="blocker", processes=(0, 1))(lambda: (mark("blocking"), time.sleep(600)))
app.task(name="job", processes=(0, 1))(lambda: mark("ran"))
