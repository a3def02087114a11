import os

from actors import App, RetryPolicy
from tests.lab.probe import gate, mark

app = App(os.environ["APP_NAME"])


@app.task(once_per="user", retry=RetryPolicy(attempts=1))
def welcome(user: int):
    mark("start")
    gate("go")
    mark("end", user=user)


@app.task
def plain():
    mark("plain")
