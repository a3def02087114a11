import os

from actors import App, RetryPolicy, Snooze, current
from tests.lab.probe import mark
from tests.telemetry.sdks import set_up_sentry

app = App(os.environ["APP_NAME"])
app.on_start(set_up_sentry)
twice = RetryPolicy(attempts=2, first=0)


def monitored(function):
    """Declares the handler as two loops: one that pings a URL, and one that checks in with Sentry."""
    name = function.__name__
    app.loop(every="1h", retry=twice, name=name, monitor=f"{os.environ['MONITOR']}/{name}?key=hush")(function)
    app.loop(every="1h", retry=twice, name=f"{name}_in_sentry", monitor="sentry")(function)


@monitored
def recovers():
    if current().attempt == 1:
        raise ValueError("not yet")


@monitored
def dies():
    os._exit(3)


@app.loop(every="1h", monitor=f"{os.environ['MONITOR']}/snoozes?key=hush")
def snoozes():
    mark("snoozed")
    raise Snooze("50ms")


@app.loop(every="100ms", monitor=f"{os.environ['MONITOR']}/silent?key=hush")
def unheard():
    mark("unheard")


@app.loop(every="100ms", monitor=f"{os.environ['MONITOR']}/unknown?key=hush")
def refused():
    pass
