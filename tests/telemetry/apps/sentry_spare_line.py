import os
from datetime import UTC, datetime, timedelta

from actors import App, RetryPolicy, Row
from tests.telemetry.sdks import set_up_sentry

app = App(os.environ["APP_NAME"])


set_up_sentry()


@app.task(once_per="user_id", retry=RetryPolicy(attempts=2))
def welcome(user_id: int):
    raise ValueError("no mail")


@app.spare_line(welcome, start=0)
def users(after: int, limit: int):
    return [] if after else [Row(1, datetime.now(UTC) - timedelta(hours=1), {"user_id": 1})]
