import json
import os

from actors import App, BrokerUnavailable, Event
from tests.lab.probe import gate, mark

app = App(os.environ["APP_NAME"])


happened = Event(app.name + ".happened")


@app.on(happened)
def healthy(number: int = 0):
    pass


@app.on(happened)
def crowded(number: int = 0):
    pass


@app.task
def target(number: int = 0):
    pass


@app.task
def other(number: int = 0):
    pass


def attempt(send, *arguments):
    try:
        send(*arguments)
    except BrokerUnavailable as error:
        return {"error": type(error).__name__, "text": str(error), "confirmed": error.confirmed}


def fill(send):
    "A quorum queue takes a few messages past its limit."
    return next(failed | {"taken": taken} for taken in range(100) if (failed := attempt(send)))


def delete_exchange(url):
    from tests.lab.broker import channel_to

    with channel_to(url) as channel:
        channel.exchange_delete(target.route.exchange)


def show(value):
    print(json.dumps(value))


@app.task(concurrency=2)
def handler(code: str):
    if code:
        mark("sent", outcome=eval(code))
    else:
        mark("neighbour")
        gate("finish")
        mark("finished")
