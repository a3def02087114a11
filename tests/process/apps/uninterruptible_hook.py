import ctypes
import os
from pathlib import Path

from actors import App
from actors.process import leaving
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


leaving.WHOLE_LIMIT = 3
journal = Path("journal").open("a")  # noqa: SIM115 (it is left open on purpose)


@app.on_stop
def hang():
    ctypes.PyDLL(None).sleep(600)  # holds the GIL


@app.loop(every=0.2)
def job():
    journal.write("ran\n")
    mark("ran")
