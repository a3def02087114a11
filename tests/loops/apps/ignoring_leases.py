import os

from actors import App
from actors.loops.machine import LoopMachine
from tests.lab.probe import is_open, work

app = App(os.environ["APP_NAME"])

LoopMachine._lease_is_over = lambda *_: True
LoopMachine._is_live_runner = lambda *_: False


@app.loop(every="1500ms")
def beat():
    work(60 if is_open("slow") else 0)
