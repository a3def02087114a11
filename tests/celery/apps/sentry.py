import os
import time

from celery import Celery, signals
from sentry_sdk.integrations.celery import CeleryIntegration

from actors import App
from actors.celery import adopt
from tests.telemetry.sdks import set_up_sentry

celery_app = Celery("shop", broker="memory://")
celery_app.conf.worker_concurrency = 1
app = App(os.environ["APP_NAME"])
adopt(celery_app, app)


@signals.celeryd_init.connect
def start_sentry(**_):
    set_up_sentry(CeleryIntegration(), dsn="http://key@sentry.invalid/1")


@celery_app.task(name="fail", autoretry_for=[KeyError], max_retries=1, default_retry_delay=0.1)
def fail():
    raise KeyError("on purpose")


@celery_app.task(name="slow", time_limit=0.2)
def slow():
    time.sleep(60)


@celery_app.task(name="crash")
def crash():
    os._exit(3)
