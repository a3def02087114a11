import os
import threading

from actors import App, RetryPolicy
from tests.lab.probe import mark

CONCURRENCY = 1
ATTEMPTS = 3
FIRST = "100ms"
EVERY = 150

app = App(os.environ["APP_NAME"])


@app.task(concurrency=CONCURRENCY, retry=RetryPolicy(attempts=ATTEMPTS, first=FIRST))
def job(number: int):
    bad = number % EVERY == EVERY // 2
    mark("ran", number=number, bad=bad, thread=threading.get_ident())
    if bad:
        os._exit(3)
