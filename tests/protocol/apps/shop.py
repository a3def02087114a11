import os
from datetime import UTC, datetime
from decimal import Decimal

from actors import App, Event, Row
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task
def charge(case: str, total: Decimal, at: datetime):
    mark("ran", case=case, arguments=[total, at.isoformat()])


@app.on(Event("stored.registered"))
def greet(name: str):
    mark("greeted", name=name)


@app.on_dead
def alert(letter):
    mark("told", letter=letter.id, error=letter.error, traceback=letter.traceback, body=letter.body.decode())


@app.loop(every="7s")
def sync():
    mark("synced")


@app.task
def export():
    mark("exported")


@app.task(once_per="user")
def welcome(user: int):
    mark("welcomed", user=user)


@app.spare_line(welcome, start=0, every="200ms")
def users(after, limit):
    mark("read", after=after)
    # The last row is always too young. That keeps the stored keys from being pruned, however old they get.
    created = dict.fromkeys(range(1, 5), datetime(2020, 1, 1, tzinfo=UTC)) | {5: datetime.now(UTC)}
    return [Row(user, created[user], {"user": user}) for user in created if user > after]
