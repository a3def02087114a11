import logging
import os

from actors import App, RetryPolicy

app = App(os.environ["APP_NAME"])


@app.task(retry=RetryPolicy(attempts=1))
def job():
    logging.getLogger("mine").info("hello")
    return 1 / 0
