import os

from actors import App, Reject
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task(once_per="user", processes=3)
def welcome(user: int):
    mark("ran", user=user)
    if user == 7:
        raise Reject("no")
