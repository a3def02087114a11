"""Prints how many steps a peer stores a second, in one process: python step_peers.py PEER DATABASE_URL RUNS STEPS

The time is from the first step's call to the last one's. Absurd's package lacks its schema, so ABSURD_SQL must name a
copy of `sql/absurd.sql` from its repository.
"""

import asyncio
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg

calls = []
_CONNECTIONS = 8  # for a peer that takes one for each worker


def step(number):
    calls.append(time.time())
    return number


def with_dbos(url, runs, steps):
    from dbos import DBOS

    async def step_async(number):
        return step(number)

    recorded, recorded_async = DBOS.step()(step), DBOS.step()(step_async)

    @DBOS.workflow()
    def alone():
        for number in range(steps):
            recorded(number)

    @DBOS.workflow()
    async def together():
        for number in range(steps):
            await recorded_async(number)

    async def run_all():
        await asyncio.gather(*(together() for _ in range(runs)))

    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR", "application_version": "1"})
    DBOS.launch()
    if runs == 1:
        alone()
    else:
        asyncio.run(run_all())


def with_absurd(url, runs, steps):
    from absurd_sdk import Absurd

    def handler(_, context):
        for number in range(steps):
            context.step(f"step {number}", lambda number=number: step(number))

    def work(worker):
        while len(calls) < runs * steps:
            worker.work_batch()

    with psycopg.connect(url, autocommit=True) as db:
        db.execute(Path(os.environ["ABSURD_SQL"]).read_text())
    workers = [Absurd(url) for _ in range(min(runs, _CONNECTIONS))]
    for worker in workers:
        worker.register_task(name="steps")(handler)
    workers[0].create_queue()
    for _ in range(runs):
        workers[0].spawn("steps", {})
    with ThreadPoolExecutor(len(workers)) as pool:
        list(pool.map(work, workers))


def with_psycopg(url, runs, steps):
    """The least that a commit for each step can cost: one prepared insert."""

    def work(its_runs):
        with psycopg.connect(url, autocommit=True) as db:
            for run in its_runs:
                for number in range(steps):
                    db.execute("insert into steps values (%s, %s, %s)", (run, f"step {number}", str(step(number))))

    with psycopg.connect(url, autocommit=True) as db:
        db.execute("create table steps (run integer, name text, value text, primary key (run, name))")
    count = min(runs, _CONNECTIONS)
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(work, [range(first, runs, count) for first in range(count)]))


PEERS = {"DBOS": with_dbos, "Absurd": with_absurd, "bare psycopg": with_psycopg}

if __name__ == "__main__":
    PEERS[sys.argv[1]](sys.argv[2], *map(int, sys.argv[3:]))
    print((len(calls) - 1) / (calls[-1] - calls[0]), flush=True)
    os._exit(0)  # DBOS leaves threads behind
