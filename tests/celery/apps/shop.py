import contextlib
import os
import time
from pathlib import Path

from celery import Celery, signals
from celery.exceptions import SoftTimeLimitExceeded

from actors import App
from actors.celery import adopt
from tests.lab.probe import gate, is_open, mark

RESULTS = Path(os.environ["PROBE_FILE"]).with_name("results")
RESULTS.mkdir(exist_ok=True)

celery_app = Celery("shop", broker="memory://", backend=f"file://{RESULTS}")
app = App(os.environ["APP_NAME"])
adopt(celery_app, app, options={"jobs.tracked": {"track": True}})

celery_app.conf.worker_concurrency = 1
celery_app.conf.result_chord_retry_interval = 0.1
celery_app.conf.beat_schedule = {"tick": {"task": "jobs.tick", "schedule": 1, "args": ["a"], "kwargs": {"b": 2}}}


@app.task
def native(number: int):
    mark("native", number=number)
    add.delay(number, 1)


@celery_app.task
def add(x, y):
    mark("added", sum=x + y)
    return x + y


@celery_app.task
def total(numbers):
    return sum(numbers)


@celery_app.task(ignore_result=True)
def tick(a, b):
    mark("tick", got=[a, b])


@celery_app.task
def fail(password):
    if not is_open("mended"):
        raise KeyError(f"refused {password}")
    return "mended"


@celery_app.task(soft_time_limit=0.2)
def soft():
    try:
        time.sleep(60)
    except SoftTimeLimitExceeded:
        return "cleaned up"


@celery_app.task
def slow(*, is_stubborn=False):
    while True:
        with contextlib.suppress(BaseException if is_stubborn else Exception):
            time.sleep(60)


@celery_app.task
def crash():
    mark("crashing")
    os._exit(3)


@celery_app.task(acks_late=True)
def crash_once():
    if not is_open("crashed"):
        Path("gate-crashed").touch()
        os._exit(3)
    return "survived"


@celery_app.task
def tracked(name):
    mark("tracked", name=name)
    gate("never")


def note(signal, **_):
    mark("signal", name=signal.name)


for each in ("celeryd_init", "worker_init", "worker_ready", "worker_process_init", "worker_process_shutdown"):
    getattr(signals, each).connect(note)
