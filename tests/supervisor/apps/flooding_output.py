import os
import time

from actors import App, RetryPolicy
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task
def flood():
    for _ in range(6000):
        print("x" * 2000)
    mark("flooded")


@app.task(timeout=0.2, retry=RetryPolicy(attempts=1))
def hang():
    time.sleep(60)
