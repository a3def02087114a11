"""Tasks that fail in two ways until the gate "mended" opens, and tasks that wait for several reasons."""

import os

from actors import App, Limit, RetryPolicy
from tests.lab.probe import is_open, mark
from tests.lab.waiting import until

app = App(os.environ["APP_NAME"])
TRACK = True


def look_up(order_id):
    return {}[order_id]


@app.task(retry=RetryPolicy(attempts=1), group="all", track=TRACK, secret=["pin"])
def charge(order_id: int, customer: dict | None = None, pin: str = "", note: str = ""):
    if is_open("mended"):
        return mark("charged", order_id=order_id, pin=pin)
    if order_id % 3 == 0:
        return look_up(order_id)
    raise ConnectionError(f"the gateway refused 100% of order {order_id} with {pin}")


if TRACK:

    @app.task(limit=Limit("exports", running=1), concurrency=2)
    def export(number: int):
        mark("exporting")
        until(lambda: is_open("done"), 120)

    @app.task(track=True)
    def pack(number: int):
        mark("packing")
        until(lambda: is_open("done"), 120)
