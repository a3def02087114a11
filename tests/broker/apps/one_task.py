import os

from actors import App
from tests.lab.probe import work

app = App(os.environ["APP_NAME"])


@app.task
def job():
    work()
