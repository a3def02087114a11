import os

from actors import App, Debounce, Limit, RetryPolicy, current
from tests.lab.probe import gate, mark, work

app = App(os.environ["APP_NAME"])


pair = Limit("pair", running=int(os.environ.get("PLACES", 2)), per="account")


def held(account, name=""):
    work(0.03, lambda: name and gate(name), key=None, account=account)


@app.task(limit=pair, concurrency=4)
def push(account: int, waits: str = ""):
    held(account, waits)


@app.task(limit=pair, concurrency=4)
def pull(account: int):
    held(account)


@app.task(limit=Limit("ledger", per="account", ordered=True), concurrency=4, retry=RetryPolicy(first="100ms"))
def post(account: int, entry: int):
    if entry % 7 == 3 and current().attempt == 1:
        raise RuntimeError
    mark("posted", account=account, entry=entry)


@app.task(limit=Limit("partner", rate="20/s"), concurrency=2)
def call(refused: bool = False):
    if refused:
        current().hold_back("1s")
    mark("called", refused=refused)


@app.task(debounce=Debounce("400ms", per="doc", longest="1500ms"), retry=RetryPolicy(first="1h"))
def reindex(doc: int, version: int, waits: bool = False):
    mark("indexed", doc=doc, version=version)
    if waits:
        gate("fail")
        raise RuntimeError
