"""The handlers' bodies, the same under every framework, and the sender that times a framework's own send."""

import ctypes
import functools
import itertools
import json
import mmap
import os
import sys
import time
from pathlib import Path

OPTIONS = json.loads(os.environ["BENCHMARK"])
URL, QUEUE = OPTIONS["url"], OPTIONS["queue"]
MORE_TASKS = range(1, OPTIONS.get("tasks", 1))  # beside `job`. Sends go to each in turn
_counter = itertools.count(1)


@functools.cache
def _done():
    with Path("done").open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 8)).cast("q")


def note(file, *values):
    with Path(file).open("a") as log:
        log.write(" ".join(map(str, values)) + "\n")


def handle(order):
    """0 does nothing, a time notes the latency, and a word does harm."""
    if order:
        if isinstance(order, str):
            return perform(order)
        note("latency", time.time() - order)
    _done()[0] = next(_counter)
    return None


def perform(what):
    note(f"{what}-began", time.time(), os.getpid())
    if what == "segfault":
        ctypes.string_at(0)
    time.sleep({"slow": 3, "tick": OPTIONS.get("tick_takes", 0)}.get(what, 0))
    note(f"{what}-ended", time.time(), os.getpid())


def orders(count, per_second):
    for _ in range(count):
        if per_second:
            time.sleep(1 / per_second)
        yield time.time() if per_second else 0


def main(send_all):
    """Arguments: a word to send, or a count and a rate. Prints the seconds that the sends took, once connected."""
    if sys.argv[1].isalpha():
        return send_all([sys.argv[1]])
    send_all([0])
    began = time.perf_counter()
    send_all(orders(int(sys.argv[1]), float(sys.argv[2])))
    return print(time.perf_counter() - began)
