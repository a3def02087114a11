import os

from actors import App, RetryPolicy
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.loop(every="2s")
def steady():
    print("[red]plain[/red] \x1b[2J text")


@app.loop(every="1h", retry=RetryPolicy(attempts=1))
def broken():
    mark("ran")
    raise ValueError("a telling message")
