import os

from actors import App, Event
from tests.lab.probe import mark

WITH_FAN_OUT = False
WITH_SUBSCRIBER = False
WITH_OTHER_TASK = False

app = App(os.environ["APP_NAME"])


@app.task
def echo(number: int = 0):
    mark("ran", number=number)


if WITH_FAN_OUT:

    @app.task
    def fan_out():
        echo.send_many({"number": number} for number in range(10))


if WITH_SUBSCRIBER:

    @app.on(Event(app.name + ".happened"))
    def heard(number: int):
        mark("ran", number=number)


if WITH_OTHER_TASK:

    @app.task
    def other():
        mark("other")
