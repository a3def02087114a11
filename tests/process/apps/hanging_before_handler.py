import os
import time
from dataclasses import dataclass

from actors import App, RetryPolicy
from tests.lab.probe import mark

PLACE = "key"

app = App(os.environ["APP_NAME"])


def hang_in(place, id):
    if place == PLACE and id == 1 and "PROBE_HOST" in os.environ:  # not in the producer
        time.sleep(600)


@dataclass
class Order:
    id: int

    def __post_init__(self):
        hang_in("__post_init__", self.id)


def key(order: Order):
    hang_in("key", order.id)
    return order.id


@app.task(once_per=key, timeout="300ms", retry=RetryPolicy(attempts=2, first="100ms"))
def job(order: Order):
    mark("ran", order=order.id)
