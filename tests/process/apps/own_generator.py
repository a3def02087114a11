import os
import random

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])

generator = random.Random()


def draw():
    mark("drew", number=generator.random())


for name in "ab":
    app.loop(every="1h", name=name)(draw)
