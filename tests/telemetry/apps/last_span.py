import os
import time

from actors import App, current
from tests.lab.probe import mark
from tests.telemetry.sdks import set_up_tracing

app = App(os.environ["APP_NAME"])


set_up_tracing(batched=True)


@app.task
def job():
    mark("began")
    while not current().stopping:
        time.sleep(0.01)
