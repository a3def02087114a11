import os

import actors.process.store_keeper
from actors import App
from tests.lab.probe import gate, mark

app = App(os.environ["APP_NAME"])


actors.process.store_keeper._LINGER = 0.2


@app.task(once_per="user", processes=3)
def welcome(user: int):
    mark("start")
    gate("go")
