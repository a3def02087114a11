import os

from actors import App, Stop
from tests.lab.probe import gate, is_open, mark

app = App(os.environ["APP_NAME"])


@app.loop(every="1h")
def well():
    mark("ran")


@app.loop(every="1s")
def hanging():
    mark("ran")
    if is_open("trouble"):
        gate("mended")


@app.loop(every="1s")
def paused():
    mark("ran")


@app.loop(every="1s")
def stopping():
    mark("ran")
    if is_open("trouble") and not is_open("mended"):
        raise Stop


@app.loop(every="1h")
def elsewhere():
    mark("ran")
