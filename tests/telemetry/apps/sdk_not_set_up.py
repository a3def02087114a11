import importlib
import os
import sys

from actors import App, Reject

IMPORTS = []

app = App(os.environ["APP_NAME"])


for module in IMPORTS:
    importlib.import_module(module)
before = set(sys.modules)


@app.task
def job():
    raise Reject("no")
