import os

from actors import App
from tests.lab.probe import mark, work

app = App(os.environ["APP_NAME"])


@app.loop(every="200ms")
def beat():
    work(0.05)
    for id in job.send_many([{}] * 10):
        mark("sent", job="job", id=id)


@app.task(processes=2)
def job():
    work(0.01)
