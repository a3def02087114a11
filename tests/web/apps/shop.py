"""A shop with something for every page: a failing loop, failures of two kinds, a stuck run, and long work."""

import logging
import os

from actors import App, RetryPolicy, current
from tests.lab.probe import is_open, mark
from tests.lab.waiting import until

app = App(os.environ["APP_NAME"])
log = logging.getLogger(__name__)
MORE_JOBS = 0
MARKUP = "<img src=x onerror=alert(1)>"


@app.loop(every="2s", retry=RetryPolicy(attempts=1), group="loops")
def sync_prices():
    if is_open("partner-down"):
        raise TimeoutError("the partner's price list did not come")


@app.loop(cron="0 3 * * *", tz="Europe/Berlin", name="reports/nightly", group="loops")
def report():
    mark("reported")


@app.task(retry=RetryPolicy(attempts=2, first="10ms"), group="tasks")
def send_receipt(order_id: int, note: str = "", api_token: str = ""):
    log.warning("sending the receipt of order %s %.40s", order_id, note)
    if not is_open("mended") and order_id % 10 == 1:
        raise ConnectionError(f"the mail server refused order {order_id} {note:.40} {api_token}")
    if not is_open("mended") and order_id % 10 == 2:
        return {"en": "Thank you"}["de"]
    return mark("sent", order_id=order_id, size=len(note))


def wait_for_the_warehouse():
    until(lambda: is_open("done"), 3600)


@app.task(track=True, timeout="2h")
def export(account: int):
    current().progress(3, of=8, text="invoices")
    mark("exporting")
    wait_for_the_warehouse()


@app.task(track=True, group="tasks")
def refund(order_id: int) -> bool:
    run = current()
    run.step("reserve", lambda: None)
    approved = run.receive("approved", bool, timeout="3d")
    mark("refunded", approved=approved)
    return approved


for number in range(MORE_JOBS):
    area = ("billing.invoices", "catalog.products", "shipping.labels", "accounts.profiles")[number % 4]
    app.task(lambda: None, name=f"shop.{area}.update_{number}", group="more")
