"""Looks at all the runs that a process waits for, with one query, on one thread.

The callers themselves never talk to the store, so their timeouts hold whatever it does.
"""

import contextlib
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial

from actors.client import runs
from actors.errors import StoreUnavailable
from actors.store import tables
from actors.store.database import Database
from actors.store.status import RunStatus

LONGEST_OUTAGE = 60.0  # that a wait rides out
FIRST_LOOK = 1.0  # the time that even a shorter timeout allows for it, since the run may have ended already
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.5
_LAST_LOOK = 0.05  # before a timeout
_AFTER_FAILURE = 0.25
Found = RunStatus[str] | None  # None if there is no such run


class Wait:
    """One call's wait for one run. Its times are monotonic."""

    def __init__(self, job: str, id: str, timeout: float) -> None:
        self.job, self.spellings = job, [id, runs.as_ours(id)]
        self.began = self.look_from = self.look_by = time.monotonic()
        self._ends = self.began + timeout
        self.outcome = Future[Found]()  # it raises TimeoutError if the run was seen to go on until the timeout
        self.outcome.set_running_or_notify_cancel()  # so that no caller can cancel it under our thread
        self.problem = "the store has not answered yet"  # why the run's state is not known, if it is not

    @property
    def time_left(self) -> float:
        ends = max(self._ends, self.began + FIRST_LOOK) if self.problem else self._ends
        return max(0, ends - time.monotonic())

    def goes_on(self, now: float) -> None:
        """Plans the next look. It may come early, to share another wait's query."""
        self.problem = ""
        if now >= self._ends:
            self.outcome.set_exception(TimeoutError())
            return
        pause = min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, (now - self.began) / 10))
        last_look = self._ends - _LAST_LOOK
        self.look_from = now + pause / 2
        self.look_by = min(now + pause, last_look if now < last_look else self._ends)


class Waits:
    def __init__(self, use: Callable[[Callable[[Database], None]], None]) -> None:
        """`use` runs a function on a connection to the store."""
        self._use = use
        self._lock, self._nudge = threading.Lock(), threading.Event()
        self._waits: set[Wait] = set()
        self._thread: threading.Thread | None = None

    @contextlib.contextmanager
    def watching(self, job: str, id: str, timeout: float) -> Iterator[Wait]:
        wait = Wait(job, id, timeout)
        try:
            with self._lock:
                self._waits.add(wait)
                if not (self._thread and self._thread.is_alive()):
                    self._thread = threading.Thread(target=self._run, name="store waits", daemon=True)
                    self._thread.start()
            self._nudge.set()
            yield wait
        finally:
            with self._lock:
                self._waits.discard(wait)

    def _run(self) -> None:
        """It ends once nothing is waited for."""
        failing_since = math.inf
        while True:
            self._nudge.clear()
            with self._lock:
                if not (waits := [wait for wait in self._waits if not wait.outcome.done()]):
                    self._thread = None
                    return
            now = time.monotonic()
            if (soonest := min(wait.look_by for wait in waits)) > now:
                self._nudge.wait(soonest - now)
                continue
            try:
                self._use(partial(_look, [wait for wait in waits if min(wait.look_from, wait.look_by) <= now]))
            except Exception as error:
                failing_since = min(failing_since, now)
                _fail(waits, error, failing_since)
                time.sleep(_AFTER_FAILURE)
            else:
                failing_since = math.inf


def _look(waits: list[Wait], db: Database) -> None:
    """One query finds which runs have ended. Only their results are read, in batches of a bounded size."""
    waits = [wait for wait in waits if not wait.outcome.done()]
    ids = list({id for wait in waits for id in wait.spellings})
    sizes = {(job, id): size for job, id, size in db.execute(tables.runs.RESULT_SIZES, ids=ids)}
    ended, now = defaultdict[tuple[str, str], list[Wait]](list), time.monotonic()
    for wait in waits:
        run = next(((wait.job, id) for id in wait.spellings if (wait.job, id) in sizes), None)
        if run is None:
            wait.outcome.set_result(None)
        elif sizes[run] is None:
            wait.goes_on(now)
        else:
            ended[run].append(wait)
    for run, status in runs.find_in_batches(db, {run: sizes[run] for run in ended}).items():
        for wait in ended[run] if status.has_ended else ():  # or it has just been retried
            wait.outcome.set_result(status)


def _fail(waits: list[Wait], error: Exception, failing_since: float) -> None:
    for wait in waits:
        wait.problem = str(error)
        is_hopeless = time.monotonic() >= max(failing_since, wait.began) + LONGEST_OUTAGE
        if not wait.outcome.done() and (is_hopeless or not isinstance(error, StoreUnavailable)):
            wait.outcome.set_exception(error)
