"""Jobs that fail until the test opens the gate "mended", and a hook that is told of it."""

import os

from actors import App, Reject, current
from tests.lab.probe import is_open, mark

app = App(os.environ["APP_NAME"])


def run(number: int = 0):
    if not is_open("mended"):
        raise Reject("broken")
    mark("ran", number=number, headers=current().headers)


plain = app.task(run, name="plain", group="all")

if not is_open("only-plain"):
    tracked = app.task(run, name="tracked", group="all", track=not is_open("untracked"))

    @app.task(track=True, group="all")
    def join(name: str = ""):
        mark("joined", name=name)


@app.on_dead
def alert(letter):
    mark("told", of=letter.job, message=letter.message_id)
