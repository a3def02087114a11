import multiprocessing
import os
import time

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


os.register_at_fork(after_in_child=lambda: time.sleep(0.05))  # a library's hook, which runs before ours


@app.task
def job():
    statuses = []
    for _ in range(4):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
        child.start()
        child.terminate()
        child.join(3)
        statuses.append(child.exitcode)
    mark("ran", statuses=statuses)
