"""An app whose tenants use the same keys and names, and whose hooks are for some jobs only."""

import os
from contextvars import ContextVar

from actors import App, Limit, current
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"], scope=os.environ.get("SCOPE"))
TENANT = ContextVar("tenant", default="")


@app.on_send
def tenant():
    return {"tenant": TENANT.get()}


@app.on_start(only="mail")
def open_mailbox():
    mark("opened", pid_of_actor=os.getpid())


@app.on_stop(only=["sync"])
def close_client():
    mark("closed", pid_of_actor=os.getpid())


@app.task(once_per="user_id", group="mail")
def welcome(user_id: int):
    mark("welcomed", key=current().key, pid_of_actor=os.getpid())


@app.task(once_per="user_id", limit=Limit("partner", running=1, per="user_id"), group="mail")
def push(user_id: int):
    mark("pushed", key=current().key)


@app.task(track=True)
def sync():
    mark("synced", tenant=current().headers["tenant"], pid_of_actor=os.getpid())
