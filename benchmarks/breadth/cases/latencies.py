"""How long one piece of work takes to start, or to come back."""

import os
import random
import statistics
import subprocess
import sys
import time

import psycopg

from actors import App
from benchmarks.breadth import APP_NAME, DISTANT, Times, case, note, side_by_side
from benchmarks.breadth.bare import connect

app = App(APP_NAME)


@app.task(track=True)
def tracked():
    note(time.time())


@app.task
def relayed():
    note(time.time())


@app.task(track=True)
def echo(number: int) -> int:
    return number


@case("from a commit on psycopg to the start", limit="the aim of 20 ms", aim=1, task=tracked)
@case("from a commit on psycopg to the start, through the outbox", limit="the aim of 20 ms", aim=1, task=relayed)
def commit_to_start(bench, task, count=30):
    db = bench.enter_context(psycopg.connect(bench.store_url))
    bench.supervise("--only", task.name)
    task.send()
    bench.notes(1)
    commits = []
    for _ in range(count):
        task.within(db).send()
        time.sleep(random.uniform(0, 0.02))  # the rest of the user's transaction
        commits.append(time.time())
        db.commit()
        time.sleep(random.uniform(0.03, 0.06))
    starts = bench.notes(count + 1)[1:]
    return Times(statistics.median(start - commit for commit, start in zip(commits, starts, strict=True)), 0.02)


@case("from `send` to the return of `wait`", limit="Celery with `rpc://`", aim=1.5)
def send_and_wait(bench):
    os.environ["CELERY_BROKER_URL"] = bench.broker_url
    from benchmarks.apps import celery_rpc

    command = [sys.executable, "-m", "celery", "-q", "-A", celery_rpc.__name__, "worker", "-c", "1"]
    worker = bench.enter_context(
        subprocess.Popen(command, env=os.environ | {"C_FORCE_ROOT": "1"}, stderr=subprocess.DEVNULL)
    )
    bench.callback(worker.terminate)
    bench.supervise("--only", "echo")
    return side_by_side(lambda: echo.wait(echo.send(1), 30), lambda: celery_rpc.echo.delay(1).get(30))


@case("a link of a chain, 1 ms away", limit="psycopg, a claim and an ending", aim=3, store=DISTANT)
def chain(bench, links=200):
    ids = [echo.send(0)]
    for number in range(links):
        ids.append(echo.after(ids[-1:]).send(number))
    bench.supervise("--only", "echo")
    while not echo.status(ids[-1]).has_ended:
        time.sleep(0.25)
    ours = (echo.status(ids[-1]).ended - echo.status(ids[10]).ended).total_seconds() / (links - 10)

    db = connect(bench)
    change = "update perennial_runs set state = %s where id = %s returning body"
    began = time.perf_counter()
    for id in ids:
        db.execute(change, ["running", id]).fetchone()
        db.execute(change, ["succeeded", id])
    return Times(ours, (time.perf_counter() - began) / len(ids))
