"""How fast one actor works through a backlog of each kind of run."""

import shutil
import subprocess
import sys

from actors import App, Limit, RetryPolicy, current
from benchmarks import stored_peers
from benchmarks.breadth import APP_NAME, DISTANT, SQLITE, Times, case
from benchmarks.breadth.bench import note_some

app = App(APP_NAME)
_LATER = RetryPolicy(first="1h")


@app.task
def plain(number: int):
    note_some(number)


@app.task
async def plain_async(number: int):
    note_some(number)


@app.task(retry=_LATER)
def failing(number: int):
    note_some(number)
    raise ValueError(f"no order {number}")


@app.task(track=True)
def tracked(number: int):
    note_some(number)


@app.task(track=True, concurrency=50)
async def tracked_async(number: int):
    note_some(number)


@app.task(track=True, retry=_LATER)
def tracked_failing(number: int):
    note_some(number)
    raise ValueError(f"no order {number}")


@app.task(track=True)
def returning(number: int) -> int:
    note_some(number)
    return number


@app.task(track=True)
def progressing(number: int):
    note_some(number)
    current().progress(1, 2)


@app.task(limit=Limit("limited", running=2, per="number"), concurrency=50)
def limited(number: int):
    note_some(number)


@app.task(once_per="number", concurrency=50)
def once(number: int):
    note_some(number)


def seconds_for_a_run(bench, task, count):
    """From the 500th run to the last, so that the start of the actor is left out."""
    task.send_many({"number": number} for number in range(1, count + 1))
    return bench.seconds_between_notes(count // 500, "--only", task.name) / 500


_PLAIN, _TRACKED = "our plain no-op", "our tracked no-op"


@case("attempts that fail", limit=_PLAIN, aim=4, task=failing, beside=plain)
@case("tracked attempts that fail", limit=_TRACKED, aim=4, task=tracked_failing, beside=tracked)
@case("async no-ops", limit=_PLAIN, task=plain_async, beside=plain)
@case("`once_per=`, 1 ms away", limit=_TRACKED, store=DISTANT, task=once, beside=tracked)
@case("tracked async no-ops", limit=_TRACKED, task=tracked_async, beside=tracked)
@case("tracked no-ops on SQLite", limit=_PLAIN, store=SQLITE, task=tracked, beside=plain)
@case("runs that return a value, 1 ms away", limit=_TRACKED, store=DISTANT, task=returning, beside=tracked)
@case("runs that report progress", limit=_TRACKED, task=progressing, beside=tracked)
@case("a limit over 10,000 keys, 1 ms away", limit=_TRACKED, store=DISTANT, task=limited, beside=tracked)
def beside_a_noop(bench, task, beside):
    return Times(seconds_for_a_run(bench, task, 10_000), seconds_for_a_run(bench, beside, 20_000))


@case("tracked no-ops, beside Graphile Worker", limit="its batches of 500, on Node", aim=1, peer="Graphile Worker")
@case("tracked no-ops, beside gylo", limit="its batches of 1,000", aim=1, peer="gylo")
def beside_a_peer(bench, peer):
    if peer == "Graphile Worker" and not shutil.which("node"):
        sys.exit("This case needs Node.")
    ours = seconds_for_a_run(bench, tracked, 60_000)
    rate = float(subprocess.check_output([sys.executable, "-P", stored_peers.__file__, peer, bench.store_url]))
    return Times(ours, 1 / rate)
