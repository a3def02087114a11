"""Prints how many no-op jobs a peer runs a second, in one process: python stored_peers.py PEER DATABASE_URL

The time is from the first handler's call to the last one's, so it leaves out the peer's start and its last writes.
"""

import asyncio
import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

calls = []
_APPS = Path(__file__).with_name("apps")


def with_pgqueuer(url, count=40_000):
    import asyncpg
    import uvloop
    from pgqueuer import AsyncpgDriver, Queries, QueueManager
    from pgqueuer.domain.types import QueueExecutionMode

    async def main():
        queries = Queries(AsyncpgDriver(connection := await asyncpg.connect(url)))
        await queries.install()
        await queries.enqueue(["noop"] * count, [b"{}"] * count, [0] * count)
        await connection.execute("analyze")
        manager = QueueManager(queries)

        @manager.entrypoint("noop")
        async def noop(job):
            calls.append(time.time())

        await manager.run(batch_size=100, mode=QueueExecutionMode.drain)

    uvloop.run(main())


def with_procrastinate(url, count=2000):
    import procrastinate

    logging.disable(logging.WARNING)  # it warns of an app that is made in a script
    app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url))

    @app.task(name="noop")
    async def noop(number):
        calls.append(time.time())

    async def main():
        async with app.open_async():
            await app.schema_manager.apply_schema_async()
            await noop.batch_defer_async(*({"number": number} for number in range(count)))
            await app.run_worker_async(wait=False, concurrency=20)

    asyncio.run(main())


def with_dbos(url, count=600):
    from dbos import DBOS

    config = {"name": "bench", "system_database_url": url, "log_level": "ERROR", "application_version": "1"}

    @DBOS.workflow()
    async def noop(number):
        calls.append(time.time())

    DBOS(config=config)
    DBOS.listen_queues([])  # nothing runs while we enqueue
    DBOS.launch()
    DBOS.register_queue("noop", worker_concurrency=200, polling_interval_sec=0.02)
    for number in range(count):
        DBOS.enqueue_workflow("noop", noop, number)
    DBOS.destroy()
    DBOS(config=config)
    DBOS.launch()
    while len(calls) < count:
        time.sleep(0.05)


def with_gylo(url, count=60_000):
    import asyncpg

    program = Path(sys.executable).with_name("gylo")
    subprocess.run([program, "--database-url", url, "migrate"], check=True, capture_output=True)
    sys.path.append(str(_APPS))
    from with_gylo import noop

    async def enqueue():
        connection = await asyncpg.connect(url)
        await noop.enqueue_many(connection, [((number,), {}) for number in range(1, count + 1)])
        await connection.execute("analyze")

    asyncio.run(enqueue())
    options = ["--processes", "1", "--batch", "1000", "--concurrency", "2000", "--python-path", _APPS]
    return _rate_of([program, "--database-url", url, "worker", "--app", "with_gylo:app", *options], count)


def with_graphile_worker(url, count=60_000):
    """scripts/benchmark installs it, if there is Node."""
    modules = Path(__file__).parents[1] / ".cache/benchmark-node/node_modules"
    return _rate_of(["node", _APPS / "with_graphile_worker.cjs", url, str(count)], count, NODE_PATH=str(modules))


def _rate_of(command, count, **env):
    """For a worker in a process of its own, which appends the time of every 500th job to the file that NOTES names."""
    with tempfile.NamedTemporaryFile("r") as notes:
        env = os.environ | env | {"NOTES": notes.name}
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as worker:
            while len(times := Path(notes.name).read_text().split()) < count // 500 and worker.poll() is None:
                time.sleep(0.25)
            worker.terminate()
    return 500 * (len(times) - 1) / (float(times[-1]) - float(times[0]))


PEERS = {
    "Graphile Worker": with_graphile_worker,
    "gylo": with_gylo,
    "pgqueuer": with_pgqueuer,
    "DBOS": with_dbos,
    "procrastinate": with_procrastinate,
}

if __name__ == "__main__":
    rate = PEERS[sys.argv[1]](sys.argv[2])  # None from a peer that runs in this process, and fills `calls`
    print(rate or len(calls) / (calls[-1] - calls[0]), flush=True)
    os._exit(0)  # DBOS leaves threads behind
