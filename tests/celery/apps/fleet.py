"""One app at each step of a move from Celery's workers to ours. The environment says which step a process is at."""

import os

from celery import Celery

from actors import App
from actors.celery import adopt
from tests.lab.probe import mark

NAME = os.environ["APP_NAME"]
STEP = os.environ.get("STEP", "old")

celery_app = Celery("shop", broker=os.environ["AMQP_URL"])
celery_app.conf.update(
    task_default_queue=NAME,
    worker_enable_remote_control=False,
    broker_transport_options={"confirm_publish": True},
)
app = App(NAME)
if STEP != "old":
    adopt(celery_app, app, send=STEP == "new")


@celery_app.task(bind=True, name="first")
def first(self, number):
    if number % 3 == 0 and not self.request.retries:
        raise self.retry(countdown=1)
    mark("first", number=number, by=self.request.hostname.partition("@")[0])
    return number


@celery_app.task(bind=True, name="second")
def second(self, number):
    mark("second", number=number, by=self.request.hostname.partition("@")[0])


def produce(numbers, countdown=None):
    for number in numbers:
        (first.s(number) | second.s()).apply_async(countdown=countdown)
