"""Subscribers to whom the order of events matters."""

import os

from actors import App, Debounce, Event, Limit
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])
posted, edited = Event(f"{app.name}.posted"), Event(f"{app.name}.edited")
processes = (0, 1) if os.environ.get("SLEEPS") else 1


@app.on(posted, limit=Limit("ledger", per="account", ordered=True), concurrency=8, processes=processes)
def post(account: int, entry: int):
    mark("posted", account=account, entry=entry)


@app.on(edited, debounce=Debounce("1s", per="account"), concurrency=8)
def index(account: int, entry: int):
    mark("indexed", account=account, entry=entry)


def publish(event, entries):
    for entry in entries:
        for account in range(100):
            app.publish(event, account=account, entry=entry)
