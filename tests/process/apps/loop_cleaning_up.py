import os
import time

from actors import App, RetryPolicy
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.loop(every="1h", timeout="300ms", retry=RetryPolicy(attempts=2, first="100ms"))
def job():
    try:
        time.sleep(600)
    finally:
        mark("finally")
