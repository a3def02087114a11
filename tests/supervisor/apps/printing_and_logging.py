import logging
import os

from actors import App

app = App(os.environ["APP_NAME"])

logging.basicConfig(level=logging.INFO)


@app.task
def job():
    print("plain \x1b]0;title\x07 [bold]text")
    os.system("echo from a child")
    logging.warning("two\nlines")
