"""What the apps under test import to write down what they did, apart from anything that the product counts."""

import contextlib
import contextvars
import ctypes
import functools
import itertools
import json
import os
import threading
import time
from pathlib import Path

from actors import Stop, UsageError, current
from tests.lab.entries import read_entries

_RUN = contextvars.ContextVar("run")


def now():
    """On a clock that all processes share, and that a test never moves."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


@functools.cache
def born(pid):
    """Tells apart processes that have had the same pid."""
    return round(now(), 3)


def mark(what, **fields):
    entry = {"what": what, "t": now(), "wall": time.time(), "pid": os.getpid(), "host": os.environ.get("PROBE_HOST")}
    with contextlib.suppress(UsageError):
        run = current()
        entry |= {"job": run.name, "id": run.id, "attempt": run.attempt, "due": run.due and run.due.timestamp()}
    descriptor = os.open(os.environ["PROBE_FILE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    os.write(descriptor, json.dumps(entry | fields, default=repr).encode() + b"\n")
    os.close(descriptor)


def work(seconds=0.0, midway=None, **fields):
    """A run that leaves a trace as it goes, so that one which is killed shows how long it lived."""
    run, end = os.urandom(6).hex(), now() + seconds
    _RUN.set(run)
    mark("start", run=run, **{"thread": threading.get_native_id(), "born": born(os.getpid())} | fields)
    try:
        if midway:
            midway()
        while (left := end - now()) > 0:
            time.sleep(min(left, 0.1))
            if left > 0.1:
                mark("tick", run=run)
        mark("end", run=run, **fields)
    except BaseException:
        mark("raised", run=run)
        raise


def fail(how):
    """Fails the run of `work` by its own doing, and says so first. Give it as `midway`."""
    mark("fail", run=_RUN.get(), how={"exit": "crash", "segfault": "crash", "hang for good": "hang"}.get(how, how))
    match how:
        case "raise":
            raise RuntimeError("on purpose")
        case "exit":
            os._exit(3)
        case "segfault":
            ctypes.string_at(0)
        case "hang":
            _hang()
        case "hang for good":
            while True:
                with contextlib.suppress(BaseException):
                    _hang()
    raise ValueError(f"there is no way to fail called {how!r}")


def linger(seconds, *, by_stop=False):
    """Takes this long, unless it is `stopping`: then it calls `checkpoint`, or raises `Stop`. Give it as `midway`."""
    end = now() + seconds
    while (left := end - now()) > 0:
        if current().stopping:
            if not current().cancelled:
                mark("gave way", run=_RUN.get())
            if by_stop:
                raise Stop
            current().checkpoint()
        time.sleep(min(left, 0.1))
        mark("tick", run=_RUN.get())


def _hang():
    while True:
        time.sleep(0.1)
        mark("tick", run=_RUN.get())


def gate(name):
    """Waits until the test opens it."""
    while not is_open(name):
        time.sleep(0.02)


def is_open(name):
    return Path(os.environ["PROBE_FILE"]).with_name(f"gate-{name}").exists()


class Marks:
    """Reads the file as it grows."""

    def __init__(self, path):
        self.path, self._offset, self._entries = Path(path), 0, []
        self.path.touch()

    def from_now(self):
        """Another reader, which skips what has been written so far."""
        later = Marks(self.path)
        with self.path.open("rb") as file:  # a write may be half done, so go back to the start of its line
            start = file.seek(max(0, self.path.stat().st_size - 2**16))
            later._offset = start + file.read().rfind(b"\n") + 1
        return later

    def __call__(self, what=None, **fields):
        with self.path.open("rb") as file:
            file.seek(self._offset)
            whole = file.read().rpartition(b"\n")[0]
        if whole:
            self._offset += len(whole) + 1
            self._entries += read_entries(whole)
        wanted = fields | ({"what": what} if what else {})
        return [entry for entry in self._entries if wanted.items() <= entry.items()]


def most_at_once(marks, **fields):
    """Of the runs of `work` with these fields, which must all have ended."""
    ends = {end["run"]: end["t"] for end in marks("end", **fields)}
    steps = [step for start in marks("start", **fields) for step in ((start["t"], 1), (ends[start["run"]], -1))]
    return max(itertools.accumulate(change for _, change in sorted(steps)))
