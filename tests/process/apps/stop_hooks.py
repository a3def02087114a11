import atexit
import os
import tempfile

from actors import App
from tests.lab.probe import gate, mark

app = App(os.environ["APP_NAME"])


scratch = tempfile.TemporaryDirectory(dir=".")


@app.task
def job():
    mark("began", scratch=scratch.name)
    gate("go")
    mark("ended")


@app.task
def farewell(sender: str):
    mark("farewell", sender=sender)


@app.on_stop
def broken():
    raise ValueError("no luck")


@app.on_stop
async def stopping():
    mark("stopping")
    await farewell.send_async("on_stop")
    atexit.register(farewell.send, "atexit")
