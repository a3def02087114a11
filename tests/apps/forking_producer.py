"""Sends, forks and exits, as a server does when it makes itself a daemon. The child sends once the gate opens."""

import os

from actors import App
from tests.lab.probe import gate, mark

app = App(os.environ["APP_NAME"])


@app.task(track=True)
def job(): ...


def send_from_parent_and_child():
    job.send()
    if os.fork():
        os._exit(0)
    for descriptor in 1, 2:  # or the test would wait for the child's output
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    job.send()
    mark("child has opened the store")
    gate("send")
    mark("sent", id=job.send())
    os._exit(0)
