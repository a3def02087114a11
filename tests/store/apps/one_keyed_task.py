import os

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task(once_per="user")
def welcome(user: int):
    mark("ran")
