import os

from actors import App
from tests.lab.probe import gate, mark

app = App(os.environ["APP_NAME"])


@app.loop(every="1h", lease="1h")
def job():
    mark("ran")
    gate("go")
