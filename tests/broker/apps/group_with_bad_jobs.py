import os

from actors import App
from tests.lab.probe import mark, work

app = App(os.environ["APP_NAME"])


@app.task(group="all")
def bad():
    work()


@app.task(group="all")
def refused():
    work()


@app.task(group="all")
def good():
    work()


@app.loop(group="loops", every="200ms")
def beat():
    mark("beat")


@app.loop(group="loops", every="200ms")
def stuck():
    mark("stuck")
