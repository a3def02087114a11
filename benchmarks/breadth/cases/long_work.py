"""Steps, cursors and signals. `python -m benchmarks.stored steps` puts the steps beside DBOS's and Absurd's."""

import itertools
import statistics
import time

from actors import App, current
from benchmarks.breadth import APP_NAME, DISTANT, POSTGRES, SQLITE, Times, case, note, side_by_side
from benchmarks.breadth.bare import connect

app = App(APP_NAME)

_INSERT = f"""
    insert into perennial_steps (app, job, run, slot, kind, name, state, value, at)
    values ('{APP_NAME}', 'bare', 'run', '', 'step', %s, 'done', '{{"result":1}}', 0)"""


def same(number: int) -> int:
    return number


@app.task(track=True)
def steps(count: int) -> None:
    run = current()
    for number in range(count):
        run.step(f"step {number}", same, number)


@app.task(track=True)
def cursor_and_progress() -> tuple[float, float]:
    run = current()
    run.cursor("item", start=0)
    items = range(1, 1001)
    times = side_by_side(
        lambda: [run.advance("item", item) for item in items], lambda: [run.progress(item) for item in items], 1000
    )
    return times.ours, times.limit


@app.task(track=True)
def answered() -> None:
    note(time.time() - current().receive("sent", float))


@app.task(track=True)
def sent(at: float) -> None:
    note(time.time() - at)


@case("100 steps of one run, SQLite", limit="sqlite3, one insert a step", store=SQLITE, count=100)
@case("1,000 steps of one run, PostgreSQL", limit="psycopg, one insert a step", store=POSTGRES)
@case("100 steps of one run, 1 ms away", limit="psycopg, one insert a step", store=DISTANT, count=100)
def one_run(bench, count=1000):
    bench.supervise("--only", "steps")
    steps.wait(steps.send(1))
    db, names = connect(bench), itertools.count()
    insert = _INSERT if bench.store_url.startswith("postgresql://") else _INSERT.replace("%s", "?")
    return side_by_side(
        lambda: steps.wait(steps.send(count)),
        lambda: [db.execute(insert, (str(next(names)),)) for _ in range(count)],
        count,
    )


@case("advance of a cursor", limit="our own progress()", aim=1)
def advance(bench):
    bench.supervise("--only", "cursor_and_progress")
    return Times(*cursor_and_progress.wait(cursor_and_progress.send()))


@case("from a signal to its run", limit="our own tracked send, to its start", aim=3)
def signal(bench):
    bench.supervise("--only", "answered,sent")
    for _ in range(30):
        id = answered.send()
        while answered.status(id).due:
            time.sleep(0.01)
        answered.signal(id, "sent", time.time())
        answered.wait(id)
        sent.wait(sent.send(time.time()))
    waits = bench.notes(60)
    return Times(statistics.median(waits[::2]), statistics.median(waits[1::2]))
