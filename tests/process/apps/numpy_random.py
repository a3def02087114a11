import os

import numpy

from actors import App
from tests.lab.probe import mark

SEEDS = False

app = App(os.environ["APP_NAME"])


square = numpy.random.random((500, 500))
square @ square
IMPORTED_BY = os.getpid()


@app.on_start
def seed():
    if SEEDS:
        numpy.random.seed(1)


def draw():
    square @ square
    mark("drew", number=numpy.random.random(), importer=IMPORTED_BY)


for name in "abc":
    app.loop(every="1h", name=name)(draw)
