import os

from actors import App, Limit
from tests.lab.probe import gate, work

app = App(os.environ["APP_NAME"])


def tick(name: str):
    work(0, lambda: name == "running" and gate("finish"), name=name)


plain = app.task(tick, name="plain", track=True, concurrency=3)
limited = app.task(tick, name="limited", limit=Limit("three", running=3), concurrency=3)
