import os

from actors import App, QueueFull
from tests.lab.probe import mark

WITH_LOOP = False

app = App(os.environ["APP_NAME"])


@app.task
def job(number: int = 0):
    mark("ran", number=number)


@app.task
def other():
    mark("ran")


def send_until_refused():
    for number in range(300):
        try:
            job.send(number)
        except QueueFull:
            print(number)
            return


if WITH_LOOP:

    @app.loop(every="1s")
    def beat():
        mark("beat")
