import logging
import os
import sys

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


class Redacting(logging.Formatter):
    def format(self, record):
        return super().format(record).replace("hunter2", "***")


log, console = logging.getLogger("shop"), logging.StreamHandler(sys.stdout)
console.setFormatter(Redacting("shop: %(message)s"))
log.addHandler(console)


@app.task
def job():
    log.error("it is %s", "hunter2", exc_info=ValueError("hunter2"), extra={"password": "hunter2"})
    mark("done")
