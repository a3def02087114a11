"""Sends of plain tasks and events, which go to the broker."""

from actors import App, Event
from benchmarks.breadth import APP_NAME, case, side_by_side
from benchmarks.breadth.bare import async_publisher, publisher

app = App(APP_NAME)
happened = Event(f"{APP_NAME}.happened")
_BODY = b'{"number":1}'
_BLOCKING, _ASYNCIO = "pika's confirmed publish", "pika on asyncio"


@app.task
def job(number: int):
    pass


@app.on(happened)
def subscriber(number: int):
    pass


@case("plain `send`", limit=_BLOCKING, send=lambda: job.send(1))
@case("plain `send`, delayed", limit=_BLOCKING, send=lambda: job.later("1h").send(1))
@case("`publish` of an event", limit=_BLOCKING, send=lambda: app.publish(happened, number=1))
def one_by_one(bench, send):
    publish = publisher(bench)
    return side_by_side(send, lambda: publish(_BODY))


@case("plain `send_async`, one coroutine", limit=_ASYNCIO, coroutines=1)
@case("plain `send_async`, 100 coroutines", limit=_ASYNCIO, aim=2, coroutines=100)
def from_coroutines(bench, coroutines):
    publish = bench.run(async_publisher(bench))
    ours = bench.in_coroutines(coroutines, 20, lambda: job.send_async(1))
    return side_by_side(ours, bench.in_coroutines(coroutines, 20, lambda: publish(_BODY)), coroutines * 20)
