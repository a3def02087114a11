import ctypes
import os
import sys

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])

libc = ctypes.CDLL(None)
libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.sleep, ctypes.c_void_p(600))
IMPORTED_BY = os.getpid()


@app.task
def job():
    mark("ran", importer=IMPORTED_BY, numpy="numpy" in sys.modules)
