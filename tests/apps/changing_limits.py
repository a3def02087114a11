"""An app with two releases, whose limits differ. The new one is loaded once the test has opened the gate "release"."""

import os

from actors import App, Debounce, Limit
from tests.lab.probe import gate, is_open, mark, work

app = App(os.environ["APP_NAME"])
is_new = is_open("release")
partner = Limit("partner", running=1)


def call_partner(waits: str = ""):
    work(0.02, lambda: waits and gate(waits))


push = app.task(call_partner, name="push", limit=partner, concurrency=4)
pull = app.task(call_partner, name="pull", track=True, concurrency=4, **{"limit": partner} if is_new else {})


@app.task(**{"debounce": Debounce("50ms", per="doc")} if is_new else {"limit": Limit("index", rate="1/h")})
def reindex(doc: int):
    mark("indexed", doc=doc)


@app.task(limit=Limit("export", running=1, **{} if is_new else {"per": "account"}), concurrency=10)
def export(account: int):
    work(0.02)


@app.task(limit=Limit("mail", rate="100/s" if is_new else "10/h"), processes=(0, 1))
def mail():
    mark("mailed")
