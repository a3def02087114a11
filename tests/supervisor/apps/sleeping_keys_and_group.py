import os

from actors import App, RetryPolicy
from tests.lab.probe import mark, work

app = App(os.environ["APP_NAME"])

app.loop(every="1h", name="loop")(lambda: None)
keyed = app.task(name="keyed", processes=(0, 1), once_per="key")(lambda key: work())
one, other = (app.task(name=name, processes=(0, 1), group="both")(lambda: work()) for name in ("one", "other"))


@app.task(processes=(0, 1), retry=RetryPolicy(attempts=2, first=0))
def crash():
    mark("crash")
    os._exit(3)
