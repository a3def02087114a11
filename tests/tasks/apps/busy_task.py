import os
import time

from actors import App, RetryPolicy
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task(processes=2, retry=RetryPolicy(first="100ms"))
def job(number: int):
    time.sleep(0.002)
    mark("ran", number=number)
