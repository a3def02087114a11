import os

from actors import App
from tests.lab.probe import work

app = App(os.environ["APP_NAME"])


@app.task(once_per="user", processes=2, concurrency=3)
def welcome(user: int, copy: int):
    work(0.005, key=user)
