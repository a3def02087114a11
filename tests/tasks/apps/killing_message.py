import ctypes
import os
import time

from actors import App, RetryPolicy
from tests.lab.probe import mark

HARM = "segfault"
OPTIONS = {}

app = App(os.environ["APP_NAME"])


@app.task(retry=RetryPolicy(attempts=3, first="100ms"), **OPTIONS)
def job(number: int):
    mark("ran", number=number)
    if number == 100:
        match HARM:
            case "segfault":
                ctypes.string_at(0)
            case "exit":
                os._exit(0)
            case "hang":
                time.sleep(600)
            case "hog memory":
                _hog = b"x" * 400_000_000
                time.sleep(600)
