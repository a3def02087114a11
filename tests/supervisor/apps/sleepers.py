import os
import time

from actors import App, Event
from tests.lab.probe import gate, is_open, mark, work

WAKES_SLOWLY = False
WAKES_AT_GATE = False

app = App(os.environ["APP_NAME"])

app.loop(every="1h", name="loop")(lambda: None)
app.on_start(lambda: mark("woke"))
happened = Event(f"{app.name}.happened")
job = app.task(name="job", processes=(0, 1))(lambda: work())
app.on(happened, name="subscriber", processes=(0, 1))(lambda: work())

if WAKES_SLOWLY:
    app.on_start(lambda: time.sleep(2.1 * is_open("slow")))

if WAKES_AT_GATE:
    app.on_start(lambda: is_open("hold") and gate("go"))
