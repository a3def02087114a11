import os

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task(once_per="user", keep_keys="1s")
def welcome(user: int):
    mark("ran")
