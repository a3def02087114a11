import logging
import os
from pathlib import Path

import sentry_sdk

from actors import App, RetryPolicy, Snooze, Stop, current
from tests.lab.probe import is_open
from tests.telemetry.sdks import set_up_sentry

app = App(os.environ["APP_NAME"])


set_up_sentry()
sentry_sdk.set_tag("region", "eu")


@app.task(retry=RetryPolicy(attempts=2, first=0))
def job(how: str):
    logging.info("doing %s", how)
    if how == "user":
        sentry_sdk.set_user({"id": "ann"})
    if how == "snooze" and not is_open("snoozed"):
        Path("gate-snoozed").touch()
        raise Snooze(0)
    if how == "stop":
        raise Stop("enough")
    if how in ("user", "nobody") or (how == "flaky" and current().attempt == 1):
        raise ValueError(how)
