import os
import socket
import time

from actors import App, RetryPolicy
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task(timeout="300ms", retry=RetryPolicy(attempts=1))
def job(how: str):
    mark("start", how=how)
    ours, _theirs = socket.socketpair()
    try:
        if how == "sleep":
            time.sleep(600)
        if how == "receive":
            ours.recv(1)
        while how == "compute":
            pass
    except Exception:
        mark("swallowed")
    finally:
        mark("finally", how=how)
