import os
import time

import actors.store.lease
from actors import App, RetryPolicy
from tests.lab.probe import mark

LEASE = 6
GIL_SECONDS = 10

app = App(os.environ["APP_NAME"])


actors.store.lease.LEASE = LEASE


@app.task(once_per="user", processes=2, retry=RetryPolicy(attempts=2, first="100ms"))
def welcome(user: int):
    mark("start")
    any(map((time.monotonic() + GIL_SECONDS).__lt__, iter(time.monotonic, None)))  # one C call, which computes
