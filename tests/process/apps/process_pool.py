import multiprocessing
import os
import signal

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


signal.signal(signal.SIGCHLD, lambda *_: mark("child ended"))


@app.task
def square(number: int):
    return number * number


@app.task
def job(method: str):
    with multiprocessing.get_context(method).Pool(1) as pool:
        mark("ran", squares=pool.map(square, [1, 2, 3]))
