import ctypes
import os
from pathlib import Path

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.on_start
def settle():
    os.chdir("home")


def wander():
    mark("ran", folder=str(Path.cwd()))
    ctypes.CDLL(None).chdir(b"..")  # as a C library would


@app.task
def plain():
    wander()


@app.task
async def awaited():
    wander()
