import atexit
import gzip
import logging
import logging.handlers
import os
import tempfile
from pathlib import Path

from actors import App
from tests.lab.probe import gate, mark

WITH_PLAIN_AND_ASYNC_TASKS = False
WITH_SCALING_TASK = False

app = App(os.environ["APP_NAME"])


journal = Path("journal").open("a")  # noqa: SIM115 (it is left open on purpose)
journal.write("imported\n")
audit = logging.getLogger("audit")
audit.addHandler(logging.handlers.MemoryHandler(100, target=logging.FileHandler("audit")))
audit.warning("imported")
scratch = tempfile.TemporaryDirectory(dir=".")
kept = []


@atexit.register
def last_words():
    logging.warning("atexit in %d", os.getpid())
    journal.write(f"atexit {os.getpid()}\n")


@app.on_stop
async def stopping():
    journal.write(f"on_stop {os.getpid()}\n")


def write():
    journal.write(f"ran {os.getpid()}\n")
    audit.warning("ran %d", os.getpid())
    kept.append(gzip.open(f"{os.getpid()}.gz", "wt"))  # noqa: SIM115
    kept[-1].write("whole")
    mark("ran", scratch=scratch.name)


if WITH_PLAIN_AND_ASYNC_TASKS:

    @app.task
    def plain():
        write()

    @app.task
    async def awaited():
        write()


if WITH_SCALING_TASK:

    @app.task(processes=(1, 2))
    def job():
        kept or write()
        gate("go")
