"""Every kind of work that release 0.2.0 has. The old release and today's run this same file."""

import os
from datetime import UTC, datetime

from actors import App, Event, Reject, RetryPolicy, Row, Snooze
from tests.lab.probe import gate, is_open, mark

WAIT = 40  # seconds. Work that waits this long is begun by the old release, and comes due under the new one

app = App(os.environ["APP_NAME"])
registered = Event(f"registered_{app.name}")
retry = RetryPolicy(attempts=3, first=WAIT, longest=WAIT)


def act(case, **fields):
    """Until the gate "upgraded" is open, a run does what its `case` begins with. After that, every run succeeds."""
    mark("began", case=case)
    if not is_open("upgraded"):
        match case.split()[0]:
            case "reject":
                raise Reject("on purpose")
            case "fail":
                raise ValueError("on purpose")
            case "snooze":
                raise Snooze(WAIT)
            case "hang":
                gate("upgraded")
    mark("ran", case=case, **fields)


@app.loop(every="1s")
def often():
    mark("slot")


@app.loop(every=WAIT)
def seldom():
    mark("slot")


@app.loop(every="1h")
def hourly():
    mark("slot")


@app.task(retry=retry, concurrency=4)
def mail(case: str):
    act(case)


@app.task
def paused(case: str):
    act(case)


@app.on(registered)
def greet(case: str):
    act(case)


@app.on_dead
def alert(letter):
    mark("told", letter=letter.message_id)


if "STORE_URL" in os.environ:

    @app.task(once_per="case", retry=retry)
    def welcome(case: str):
        act(case)

    @app.spare_line(welcome, start=0, every="1s")
    def users(after, limit):
        mark("read", after=after)
        cases = ["old row", "new row"] if is_open("upgraded") else ["old row"]
        created = datetime(2020, 1, 1, tzinfo=UTC)
        return [Row(number, created, {"case": case}) for number, case in enumerate(cases, 1)][after:]
