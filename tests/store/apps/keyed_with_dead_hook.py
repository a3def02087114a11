import os

import actors.process.store_keeper
from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


actors.process.store_keeper.IDLE_CHECK = 0.3


@app.task(once_per="user")
def welcome(user: int): ...


@app.on_dead
def tell(letter):
    mark("told", error=letter.error)
