import os

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.loop(every="100ms", missed="all")
def quick():
    mark("ran")
