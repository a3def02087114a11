import os

from actors import App
from tests.lab.probe import gate, mark

app = App(os.environ["APP_NAME"])


@app.task(once_per="user")
def welcome(user: int):
    mark("start")
    gate("go")
    mark("end")
