import os
import subprocess

from actors import App, current
from tests.lab.probe import mark, work

app = App(os.environ["APP_NAME"])


@app.loop(every="1h", lease="3s")
def long():
    mark("child", child=subprocess.Popen(["sleep", "600"]).pid)
    work(600 if current().attempt == 1 else 0)
