"""An app with Sentry's own tracing, whose sends take every way to their runs."""

import json
import os
import sqlite3

from actors import App, Event, RetryPolicy, current
from tests.lab.probe import mark
from tests.telemetry.sdks import sentry_request, set_up_sentry

app = App(os.environ["APP_NAME"], defaults={"retry": RetryPolicy(attempts=2, first=0)})
paid = Event(f"{app.name}.paid")
set_up_sentry(**{"traces_sample_rate": 1.0} | json.loads(os.environ.get("SENTRY_OPTIONS", "{}")))


@app.task(group="all")
def failing():
    raise ValueError("no")


@app.task(group="all")
def plain():
    mark("plain", headers=dict(current().headers))


@app.task(group="all", track=True)
def tracked():
    if current().attempt == 1:
        raise ValueError("not yet")


@app.on(paid, group="all")
async def thank():
    await tracked.send_async()


def handle_request():
    db = sqlite3.connect(os.environ["STORE_URL"])
    with sentry_request():
        failing.send()
        app.publish(paid)
        plain.within(db).send()
        db.commit()
    db.close()
