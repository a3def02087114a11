import os

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])

for missed in ("skip", "once", "all"):
    app.loop(cron="* * * * * *", missed=missed, name=missed)(lambda: mark("ran"))
