import logging
import os
from datetime import datetime

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


class Unprintable:
    def __repr__(self):
        raise RuntimeError


@app.task
def job():
    log, circle = logging.getLogger("shop.orders"), []
    circle.append(circle)
    log.info("paid", extra={"order": {"id": 7}, "job": "theirs", "day": datetime(2027, 1, 2).date()})
    log.info("odd", extra={"a": Unprintable(), "b": circle, "c": float("nan"), "d": "\ud800\x9b"})
    log.info("x" * 10**6, extra={f"field{n}": "y" * 10**5 for n in range(100)})
    mark("done")
