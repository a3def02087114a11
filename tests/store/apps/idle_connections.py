import os

import actors.store.keeper
from actors import App
from tests.lab.probe import gate, mark

app = App(os.environ["APP_NAME"])


actors.store.keeper._LINGER = 0.2


@app.task(once_per="user", processes=3)
def welcome(user: int):
    mark("start")
    gate("go")
