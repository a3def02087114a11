import os

from actors import App, RetryPolicy
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task(once_per="user", retry=RetryPolicy(attempts=1))
def welcome(user: int):
    mark("ran", user=user)
