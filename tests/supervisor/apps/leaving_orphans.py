import os
import subprocess

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task
def orphan():
    subprocess.run("while [ ! -e gate-go ]; do sleep 0.02; done &", shell=True)
    mark("orphaned")
