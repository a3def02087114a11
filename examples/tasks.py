"""A few loops that do small, harmless work on this machine. Run: python -m supervisor examples/tasks.py"""

import asyncio
import logging
import os
import random
import shutil
import socket
import time

from actors import App, RetryPolicy, current

app = App("example")
log = logging.getLogger(__name__)


@app.loop(every="2s")
def watch_load() -> None:
    load = os.getloadavg()[0]
    if load > 2 * (os.cpu_count() or 1):
        log.warning("the load average is %.1f", load)


@app.loop(every="15s")
def check_disk() -> None:
    usage = shutil.disk_usage("/")
    print(f"{usage.free / usage.total:.0%} of the disk is free")


@app.loop(between="5s")
async def resolve_localhost() -> None:
    await asyncio.get_running_loop().getaddrinfo("localhost", None, type=socket.SOCK_STREAM)


@app.loop(every="10s", retry=RetryPolicy(attempts=4, first="500ms"), timeout="5s")
def flaky_sync() -> None:
    """Stands in for a partner's API that fails one call in three."""
    time.sleep(random.uniform(0.1, 0.6))
    if random.random() < 1 / 3:
        raise ConnectionError("the partner hung up")


@app.loop(cron="* * * * *")
def on_the_minute() -> None:
    log.info("it is %s UTC", f"{current().due:%H:%M}")
