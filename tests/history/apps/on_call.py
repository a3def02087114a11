import logging
import os

from actors import App, Limit, RetryPolicy, current
from tests.lab.probe import gate, is_open, mark

WITH_LIMIT = True  # which needs a store

app = App(os.environ["APP_NAME"])


@app.loop(every="1s")
def report():
    mark("reported")


@app.task(retry=RetryPolicy(attempts=2, first=0))
def send_receipt(order_id: int):
    logging.warning("mailing order %d", order_id)
    if not is_open("mended"):
        if order_id == 4711 and current().attempt == 1:
            raise TimeoutError("the mail server is slow")
        if order_id < 3:
            raise KeyError(order_id)
        if order_id == 3:
            raise ValueError("no address")
    mark("sent", order_id=order_id)


@app.task(**{"limit": Limit("bank", running=1)} if WITH_LIMIT else {})
def charge(order_id: int):
    mark("charging")
    gate("the bank answers")


@app.task(history=False)
def unlisted():
    mark("unlisted")


@app.task(retry=RetryPolicy(attempts=1))
def crash():
    print("last words", flush=True)
    os._exit(3)


@app.task
def noop(number: int, padding: str = ""):
    if number == 0:
        mark("last")
