"""Stores the tracked sends that threads or coroutines make at the same time, in one transaction for each task.

A send joins its task's open group, or else opens a group and stores it. A group stays open until it has a connection,
so a lone send never waits, and groups grow only while the connections are busy.
"""

import contextvars
import os
import threading
from concurrent import futures
from typing import Any

from actors import awaiting
from actors.client import runs, writing
from actors.client.runs import NewRun
from actors.definitions import TaskDefinition
from actors.durations import LONGEST_BLOCK
from actors.store.errors import Refused
from actors.store.sql import MOST_BYTES, MOST_ROWS, Script

_Key = tuple[int, object, object]  # the process, the task, and the senders' event loop or None
_open_groups: dict[_Key, "_Group"] = {}


class _Group:
    def __init__(self, key: _Key, task: TaskDefinition[Any, Any], first: NewRun) -> None:
        # False if each sender must try again alone. That is safe, since an id is stored only once.
        self.is_stored = futures.Future[bool]()
        self.is_stored.set_running_or_notify_cancel()  # so that one sender cannot cancel it for all
        self._key = key
        self._task = task
        self._lock = threading.Lock()
        self._is_open = True
        self._runs = [first]
        self._size = len(first.envelope.body)

    def join(self, run: NewRun) -> bool:
        with self._lock:
            self._size += len(run.envelope.body)
            if self._is_open and len(self._runs) < MOST_ROWS and self._size < MOST_BYTES:
                self._runs.append(run)
                return True
            return False

    def store(self) -> None:
        """Stores the runs, and tells their senders. Call it once."""
        try:
            _open_groups[self._key] = self
            writing.Write(self._task.app, self._script, [self._task.name]).perform(None, "send")
            self.is_stored.set_result(True)
        except Refused:
            pass
        except Exception as error:
            self.is_stored.set_exception(error)
        finally:  # also if a timeout has interrupted this thread
            self._close()
            if not self.is_stored.done():
                self.is_stored.set_result(False)

    def _script(self) -> Script[list[str]]:
        self._close()
        return runs.add(self._task.name, self._runs, keyed_for=self._task, is_asking=False)

    def _close(self) -> None:
        with self._lock:
            self._is_open = False
        if _open_groups.get(self._key) is self:
            _open_groups.pop(self._key, None)

    def result(self) -> bool:
        if error := self.is_stored.exception():
            raise type(error)(*error.args)  # a copy for each sender, which may add to it
        return self.is_stored.result()


def add(task: TaskDefinition[Any, Any], run: NewRun) -> None:
    """Stores a run, with any others of its task that are sent meanwhile. One that is refused fails alone."""
    key = os.getpid(), task, None
    if not ((group := _open_groups.get(key)) and group.join(run)):
        group = _Group(key, task, run)
        group.store()
    while not group.is_stored.done():
        futures.wait([group.is_stored], LONGEST_BLOCK)
    if not group.result():
        writing.adding(task, [run]).perform(None, "send")


async def add_async(task: TaskDefinition[Any, Any], run: NewRun) -> None:
    import asyncio

    loop = asyncio.get_running_loop()
    key = os.getpid(), task, loop
    if not ((group := _open_groups.get(key)) and group.join(run)):
        group = _open_groups[key] = _Group(key, task, run)
        # This begins only after the other coroutines that are ready now have had their turn.
        loop.call_soon(lambda: loop.run_in_executor(None, contextvars.copy_context().run, group.store))
    await awaiting.until_done(group.is_stored)
    if not group.result():
        await writing.adding(task, [run]).perform_async(None, "send")
