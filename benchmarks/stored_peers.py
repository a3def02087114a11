"""Prints how many no-op jobs a peer runs a second, in one process: python stored_peers.py PEER DATABASE_URL

The time is from the first handler's call to the last one's, so it leaves out the peer's start and its last writes.
"""

import asyncio
import logging
import os
import sys
import time

calls = []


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


PEERS = {"pgqueuer": with_pgqueuer, "DBOS": with_dbos, "procrastinate": with_procrastinate}

if __name__ == "__main__":
    PEERS[sys.argv[1]](sys.argv[2])
    print(len(calls) / (calls[-1] - calls[0]), flush=True)
    os._exit(0)  # DBOS leaves threads behind
