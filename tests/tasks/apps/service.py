import os
import time

from actors import App, Event
from tests.lab.probe import mark

SUFFIX = ""

app = App(os.environ["APP_NAME"] + SUFFIX)

registered = Event(os.environ["APP_NAME"] + ".registered")


@app.on(registered)
def handle(user_id: int):
    time.sleep(0.001)
    mark("ran", user=user_id, service=app.name)
