import os

from actors import App, Reject
from tests.lab.probe import is_open, mark

app = App(os.environ["APP_NAME"])


def run(number: int):
    if not is_open("fixed"):
        raise Reject("x" * 100_000 if number == 0 else "broken")
    mark("ran", number=number)


one, two = app.task(name="one")(run), app.task(name="two")(run)
