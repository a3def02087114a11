"""A Celery app whose results come back through the broker. CELERY_BROKER_URL names that."""

import os

from celery import Celery

app = Celery("celery_rpc", backend="rpc://")
app.conf.task_default_queue = f"{os.environ['APP_NAME']}.celery"


@app.task
def echo(number):
    return number
