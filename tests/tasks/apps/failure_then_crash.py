import os

from actors import App, Reject, RetryPolicy
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task(retry=RetryPolicy(attempts=2, first="100ms"))
def job(how: str, number: int):
    mark("ran", how=how, number=number)
    if how == "crash":
        os._exit(3)
    if how != "return":
        raise {"fail": ValueError, "reject": Reject}[how]("its own")
