"""An app with a secret in every place where one can be, whose handlers let it out in every way."""

import logging
import os

import sentry_sdk

from actors import App, Event, Limit, RetryPolicy, current
from tests.lab.probe import gate, is_open, mark
from tests.telemetry.sdks import set_up_sentry, set_up_tracing

app = App(os.environ["APP_NAME"])
logging.getLogger().setLevel(logging.INFO)
set_up_sentry()
set_up_tracing()
paid = Event("order.paid")
TWICE = RetryPolicy(attempts=2, first=0)


def leak(order_id, iban, login):
    if is_open("mended"):
        mark("replayed", length=len(iban + login["password"]))
        return
    print("printing", order_id, iban)
    logging.warning("logging %s", login, extra={"account": iban})
    try:
        int(iban)
    except ValueError as error:
        logging.exception("it is no number")
        raise RuntimeError(f"refused {login} for {iban}") from error


@app.task(secret="iban", retry=TWICE)
def plain(order_id: int, iban: str, login: dict):
    leak(order_id, iban, login)


@app.task(secret="iban", retry=TWICE, track=True)
def tracked(order_id: int, iban: str, login: dict):
    current().progress(1, of=2, text=iban)
    leak(order_id, iban, login)


@app.on(paid, secret="iban", retry=TWICE)
def subscriber(order_id: int, iban: str, login: dict):
    leak(order_id, iban, login)


@app.task(secret="iban", limit=Limit("bank", running=1, per="iban"))
def waiting(order_id: int, iban: str, login: dict):
    current().progress(1, of=2, text=f"at {iban}")
    sentry_sdk.capture_message("a message gets the stack, with its variables")
    mark("waits")
    gate("mended")


@app.task(secret="iban", track=True, once_per="iban")
def returning(order_id: int, iban: str, login: dict) -> dict:
    return {"from": iban, "as": login["password"]}


@app.task(secret="iban", retry=RetryPolicy(attempts=1))
def crashing(order_id: int, iban: str, login: dict):
    print("about to crash with", iban, flush=True)
    os._exit(3)


@app.task(secret="iban", track=True, retry=RetryPolicy(attempts=1))
def learning(fails: bool, iban: str = "") -> list:
    """Its secrets are not in its arguments. They come from its steps and signals."""
    run = current()
    login = run.step("log in", lambda: {"password": "sesame-of-a-step", "padding": "x" * 3000})
    token = run.step("api token", lambda: "sesame-of-a-named-step")
    run.sleep("a later pass reads those from the store", 0.01)
    account = run.receive("account", dict)
    code = run.receive("passcode", str)
    secrets = [login["password"], token, account["iban"], code]
    run.step("quote", lambda: secrets)
    run.progress(1, text=str(secrets))
    logging.warning("logging %s", secrets)
    if fails:
        raise RuntimeError(f"refused {secrets}")
    return secrets


@app.on_dead
def alert(letter):
    logging.warning("%s is dead: %s", letter.job, letter.body)
    mark("told", of=letter.job)
