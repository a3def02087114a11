import multiprocessing
import os
import sys

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


def read():
    mark("read", text=sys.stdin.read())


@app.task
def job():
    (child := multiprocessing.get_context("fork").Process(target=read)).start()
    child.join()
    read()
