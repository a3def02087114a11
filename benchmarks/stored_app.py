"""The app that `stored.py` measures. Its handlers write one number for each run to the file that NOTES names."""

import os
import time

from actors import App, Debounce, Limit, current

app = App("stored")
notes = os.open(os.environ["NOTES"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def _note(number):
    os.write(notes, b"%f\n" % number)


@app.task(track=True)
def noop(number: int):
    pass


@app.task(track=True)
def returning(number: int) -> int:
    return number


@app.task(limit=Limit("limited", running=2, per="key"), concurrency=50)
def limited(key: int):
    pass


@app.task(limit=Limit("ordered", per="key", ordered=True), concurrency=50)
def ordered(key: int):
    pass


@app.task(debounce=Debounce("100ms", per="key"), concurrency=50)
def debounced(key: int):
    pass


@app.task(once_per="key", concurrency=50)
def once(key: int):
    pass


@app.task(once_per="key", concurrency=50, track=True)
def tracked_once(key: int):
    pass


@app.task(track=True, keep_runs="1s")
def fleeting(number: int):
    pass


@app.task(track=True)
def scheduled(number: int):
    _note(time.time() - current().due.timestamp())


@app.task(limit=Limit("paced", rate="100/s"))
def paced():
    _note(time.time())


@app.task(limit=Limit("keyed", rate="1/h", per="key"))
def keyed(key: int):
    _note(time.time())


def _step(number: int) -> int:
    _note(time.time())
    return number


async def _step_async(number: int) -> int:
    return _step(number)


@app.task(track=True)
def stepping(steps: int):
    for number in range(steps):
        current().step(f"step {number}", _step, number)


@app.task(track=True, concurrency=200)
async def stepping_together(steps: int):
    for number in range(steps):
        await current().step_async(f"step {number}", _step_async, number)


@app.task(track=True)
def signalled():
    current().receive("never")


@app.task(track=True)
def backfill():
    """Notes each item with its pid, and then the time."""
    item = current().cursor("item", start=0)
    while True:
        item += 1
        os.write(notes, b"%d %d %f\n" % (item, os.getpid(), time.time()))
        time.sleep(0.005)
        current().advance("item", item)
