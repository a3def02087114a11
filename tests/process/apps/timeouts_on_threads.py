import os
import threading

from actors import App, RetryPolicy
from tests.lab.probe import gate, mark

app = App(os.environ["APP_NAME"])


@app.task(timeout="500ms", concurrency=4, retry=RetryPolicy(attempts=2, first="100ms", on=KeyError))
def job(number: int):
    try:
        gate("never")
    finally:
        mark("finally", number=number, thread=threading.get_ident())
