import os

from actors import App, Limit, RetryPolicy, current
from tests.lab.probe import gate

WITH_FORMER_TASK = False

app = App(os.environ["APP_NAME"])


@app.task(limit=Limit("partner", running=1), concurrency=2)
def push():
    current().progress(3, of=10, text="writing")
    gate("go")


@app.task(track=True, retry=RetryPolicy(attempts=1))
def sync(code: str):
    eval(code)


if WITH_FORMER_TASK:

    @app.task(track=True)
    def former():
        pass
