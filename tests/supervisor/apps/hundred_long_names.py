import itertools
import os

from actors import App, RetryPolicy
from tests.lab.probe import gate

app = App(os.environ["APP_NAME"])


def handle(order_id: int, code: str):
    eval(code, {"gate": gate})


for words in itertools.product(
    ("billing", "orders", "shipping", "support"),
    ("invoices", "receipts", "reminders", "reports", "refunds"),
    ("send", "render", "archive", "sync", "retry"),
):
    app.task(name=".".join(["shop", *words]), group="all", retry=RetryPolicy(attempts=1))(handle)
