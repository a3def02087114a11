import logging
import os

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])

logging.basicConfig(filename="app.log")
mark("imported")


@app.task
def one(): ...


@app.task
def two(): ...
