import asyncio
import atexit
import os
import threading
import time
from pathlib import Path

from actors import App
from actors.process import leaving
from tests.lab.probe import mark

IS_ASYNC = False

app = App(os.environ["APP_NAME"])


leaving.HOOKS_LIMIT = leaving.THREADS_LIMIT = leaving.ATEXIT_LIMIT = 0.5


journal = Path("journal").open("a")  # noqa: SIM115 (it is left open on purpose)

if IS_ASYNC:

    @app.on_stop
    async def hang():
        await asyncio.sleep(600)
else:

    @app.on_stop
    def hang():
        time.sleep(600)


@app.task
def job():
    atexit.register(journal.write, "atexit")
    atexit.register(time.sleep, 600)
    threading.Thread(target=time.sleep, args=(600,), daemon=False).start()
    mark("ran")
