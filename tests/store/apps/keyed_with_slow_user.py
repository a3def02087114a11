import os

from actors import App
from tests.lab.probe import gate, mark

app = App(os.environ["APP_NAME"])


@app.task(once_per="user", concurrency=2)
def welcome(user: int):
    mark("ran", user=user)
    if user == 1:
        gate("go")
