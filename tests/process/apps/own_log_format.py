import logging
import os

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])

logging.basicConfig(format="%(tenant)s %(message)s")


@app.task
def job():
    logging.warning("hello", extra={"tenant": "acme\x1b[2J\n"})
    mark("done")
