"""Stores the tracked sends that an event loop's coroutines make at the same time, in one transaction for each task."""

import asyncio
import contextvars
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from actors.client import writing
from actors.client.runs import NewRun
from actors.definitions import TaskDefinition
from actors.store.errors import Refused, store_all_that_fit
from actors.store.sql import MOST_BYTES, MOST_ROWS


class _Group:
    """Sends of one task. More can join until a thread begins to store them, so groups grow while threads are busy."""

    def __init__(self, task: TaskDefinition[Any, Any]) -> None:
        self._task = task
        self._lock = threading.Lock()
        self._is_open = True
        self._size = 0
        self._runs: list[NewRun] = []
        self._futures: dict[str, asyncio.Future[None]] = {}  # by the run's id

    def join(self, run: NewRun, future: "asyncio.Future[None]") -> bool:
        with self._lock:
            if not self._is_open:
                return False
            self._runs.append(run)
            self._futures[run.envelope.id] = future
            self._size += len(run.envelope.body)
            self._is_open = len(self._runs) < MOST_ROWS and self._size < MOST_BYTES
            return True

    def start(self) -> None:
        storing = asyncio.get_running_loop().run_in_executor(None, contextvars.copy_context().run, self._store)
        storing.add_done_callback(self._tell)

    def _store(self) -> dict[str, Exception]:
        """Returns the errors of the runs that are not known to be stored, by their ids."""
        with self._lock:
            self._is_open = False
        errors: dict[str, Exception] = {}

        def store(runs: Sequence[NewRun]) -> None:
            try:
                writing.adding(self._task, runs).perform(None, "send")
            except Refused:
                raise
            except Exception as error:
                errors.update({run.envelope.id: type(error)(*error.args) for run in runs})

        store_all_that_fit(self._runs, store, lambda run, error: errors.update({run.envelope.id: error}))
        return errors

    def _tell(self, storing: "asyncio.Future[dict[str, Exception]]") -> None:
        futures, self._futures, self._runs = self._futures, {}, []
        for id, future in futures.items():
            if future.done() or storing.cancelled():  # its sender has been cancelled, or the loop is closing
                future.cancel()
            elif error := storing.exception() or storing.result().get(id):
                future.set_exception(error)
            else:
                future.set_result(None)


# For each event loop, the latest group of each task.
_groups = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, dict[object, _Group]]()


async def add(task: TaskDefinition[Any, Any], run: NewRun) -> None:
    """Stores a run, with any others of its task that are sent meanwhile. One that is refused fails alone."""
    loop = asyncio.get_running_loop()
    latest = _groups.setdefault(loop, {})
    future = loop.create_future()
    if not (task in latest and latest[task].join(run, future)):
        group = latest[task] = _Group(task)
        group.join(run, future)
        loop.call_soon(group.start)  # after the other coroutines that are ready now
    await future
