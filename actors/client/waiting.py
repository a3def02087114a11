"""Polls the store for all the runs that a process waits for, with one query, on one thread.

The callers never talk to the store themselves, so their timeouts hold even if the store hangs.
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

LONGEST_OUTAGE = 60.0  # seconds for which a wait tolerates an unavailable store
FIRST_POLL = 1.0  # even a shorter timeout allows this long for the first poll, since the run may have ended already
_SHORTEST_PAUSE = 0.001
_LONGEST_PAUSE = 0.5
_LAST_POLL = 0.05  # the last poll comes this many seconds before the timeout
_AFTER_FAILURE = 0.25
_NOT_FAILING = math.inf  # the value of `failing_since` while polls succeed
Found = RunStatus[str] | None  # None if there is no such run


class Wait:
    """One call's wait for one run. Its times are monotonic."""

    def __init__(self, job: str, id: str, timeout: float) -> None:
        self.job = job
        self.spellings = [id, runs.as_ours(id)]
        self.began = self.poll_from = self.poll_by = time.monotonic()
        self._ends = self.began + timeout
        self.outcome = Future[Found]()  # fails with TimeoutError if the run is still under way at the timeout
        self.outcome.set_running_or_notify_cancel()  # so that no caller can cancel the future while our thread sets it
        self.problem = "the store has not answered yet"  # why the run's state is unknown, or "" if it is known

    @property
    def time_left(self) -> float:
        ends = max(self._ends, self.began + FIRST_POLL) if self.problem else self._ends
        return max(0, ends - time.monotonic())

    def plan_next_poll(self, now: float) -> None:
        """Called when a poll finds the run still under way. Times out, or sets the window for the next poll.

        The poll may come anywhere in that window, so that several waits can share one query.
        """
        self.problem = ""
        if now >= self._ends:
            self.outcome.set_exception(TimeoutError())
            return
        pause = min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, (now - self.began) / 10))
        last_poll = self._ends - _LAST_POLL
        self.poll_from = now + pause / 2
        self.poll_by = min(now + pause, last_poll if now < last_poll else self._ends)


class Waits:
    """All the waits of one process for one store, and the thread that polls for them."""

    def __init__(self, use: Callable[[Callable[[Database], None]], None]) -> None:
        """`use` runs a function on a connection to the store."""
        self._use = use
        self._lock = threading.Lock()
        self._has_new_wait = threading.Event()
        self._waits: set[Wait] = set()
        self._thread: threading.Thread | None = None

    @contextlib.contextmanager
    def watching(self, job: str, id: str, timeout: float) -> Iterator[Wait]:
        """Registers a wait for the length of a `with` block, and starts the polling thread if needed."""
        wait = Wait(job, id, timeout)
        try:
            with self._lock:
                self._waits.add(wait)
                if not (self._thread and self._thread.is_alive()):
                    self._thread = threading.Thread(target=self._run, name="store waits", daemon=True)
                    self._thread.start()
            self._has_new_wait.set()
            yield wait
        finally:
            with self._lock:
                self._waits.discard(wait)

    def _run(self) -> None:
        """The polling thread, which ends once there are no waits."""
        failing_since = _NOT_FAILING
        while True:
            self._has_new_wait.clear()
            with self._lock:
                waits = [wait for wait in self._waits if not wait.outcome.done()]
                if not waits:
                    self._thread = None
                    return
            now = time.monotonic()
            if (soonest := min(wait.poll_by for wait in waits)) > now:
                self._has_new_wait.wait(soonest - now)
                continue
            try:
                self._use(partial(_poll, [wait for wait in waits if min(wait.poll_from, wait.poll_by) <= now]))
            except Exception as error:
                failing_since = min(failing_since, now)
                _fail(waits, error, failing_since)
                time.sleep(_AFTER_FAILURE)
            else:
                failing_since = _NOT_FAILING


def _poll(waits: list[Wait], db: Database) -> None:
    """Finds which runs have ended, with one query. Then reads only their results, in batches of a bounded size."""
    waits = [wait for wait in waits if not wait.outcome.done()]
    ids = list({id for wait in waits for id in wait.spellings})
    sizes = {(job, id): size for job, id, size in db.execute(tables.runs.RESULT_SIZES, ids=ids)}
    ended = defaultdict[tuple[str, str], list[Wait]](list)
    now = time.monotonic()
    for wait in waits:
        run = next(((wait.job, id) for id in wait.spellings if (wait.job, id) in sizes), None)
        if run is None:
            wait.outcome.set_result(None)
        elif sizes[run] is None:
            wait.plan_next_poll(now)
        else:
            ended[run].append(wait)
    for run, status in runs.find_in_batches(db, {run: sizes[run] for run in ended}).items():
        for wait in ended[run] if status.has_ended else ():  # it may have been retried since the first query
            wait.outcome.set_result(status)


def _fail(waits: list[Wait], error: Exception, failing_since: float) -> None:
    """Passes a failed poll's error to the waits, unless it is an outage that may still end in time."""
    for wait in waits:
        wait.problem = str(error)
        is_hopeless = time.monotonic() >= max(failing_since, wait.began) + LONGEST_OUTAGE
        if not wait.outcome.done() and (is_hopeless or not isinstance(error, StoreUnavailable)):
            wait.outcome.set_exception(error)
