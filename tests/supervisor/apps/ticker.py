import os
from pathlib import Path

from actors import App
from tests.lab.probe import mark

WITH_MANY_FILES = False

app = App(os.environ["APP_NAME"])


@app.loop(every="0.1s")
def ticker():
    mark("tick")


if WITH_MANY_FILES:
    logs = [Path("log").open("a") for _ in range(1100)]  # noqa: SIM115 (they are left open on purpose)
