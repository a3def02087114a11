import logging
import os
import traceback

from actors import App, RetryPolicy
from tests.lab.probe import mark

SETS_UP_ON_START = False

app = App(os.environ["APP_NAME"])


def hide(record):
    record.msg, record.args = record.getMessage().replace("hunter2", "***"), ()
    if record.exc_info:
        record.exc_text = "".join(traceback.format_exception(record.exc_info[1])).replace("hunter2", "***")
    return "noise" not in record.msg


def set_up():
    console = logging.StreamHandler()
    console.addFilter(hide)
    console.setLevel(logging.WARNING)
    logging.basicConfig(level=logging.DEBUG, handlers=[console], format="%(asctime)s [%(levelname)s] %(message)s")


if SETS_UP_ON_START:
    app.on_start(set_up)
else:
    set_up()


@app.task(retry=RetryPolicy(attempts=1))
def job():
    logging.info("below the level")
    logging.warning("noise")
    logging.warning("the password is %s", "hunter2")
    try:
        raise ValueError("hunter2 is wrong")
    except ValueError:
        logging.exception("no login")
        mark("done")
        raise
