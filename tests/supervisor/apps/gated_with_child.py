import os
import subprocess
import time

from actors import App, current
from tests.lab.probe import is_open, mark

app = App(os.environ["APP_NAME"])


@app.task
def job():
    mark("start", child=subprocess.Popen(["sleep", "600"], start_new_session=False).pid)
    while not is_open("go"):
        time.sleep(0.02)
        if current().stopping and not getattr(app, "told", False):
            app.told = True
            mark("stopping")
    mark("end")
