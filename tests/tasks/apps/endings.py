import os

from actors import App, Reject, RetryPolicy, Snooze, Stop
from tests.lab.probe import is_open, mark

app = App(os.environ["APP_NAME"])


@app.task(retry=RetryPolicy(first=0, on=OSError))
def job(how: str):
    mark("ran", how=how)
    if how == "snooze" and is_open("go"):
        return mark("woke")
    raise {"stop": Stop("why"), "reject": Reject("no"), "snooze": Snooze("100ms"), "other": KeyError()}[how]
