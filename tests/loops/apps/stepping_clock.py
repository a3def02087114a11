import os
import time

from actors import App
from tests.lab.probe import is_open, mark

app = App(os.environ["APP_NAME"])

time.time = lambda real=time.time: real() + 3600 * (is_open("forward") - 2 * is_open("back"))
app.loop(every="300ms", name="interval", missed="all")(lambda: mark("ran"))
app.loop(cron="* * * * * *", name="calendar")(lambda: mark("ran"))
