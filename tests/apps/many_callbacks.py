"""Makes more C callbacks than fit in the first page that libffi sets aside for them."""

import ctypes
import os

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task
def job():
    callbacks = [ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 1) for _ in range(5000)]
    mark("called", total=sum(callback() for callback in callbacks))
