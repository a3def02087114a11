"""An actor's workers, which take work from the work queue and run it, on threads or on one event loop."""

import contextlib
import contextvars
import ctypes
import os
import threading
import time
from collections.abc import Iterator

from actors.app import App
from actors.linux import uptime
from actors.process.calling import call, call_async, prepare
from actors.process.interrupter import Interrupter
from actors.process.reporter import Reporter
from actors.process.threads import EventLoop, die, spawn
from actors.process.work_queue import Work, WorkQueue
from actors.protocol.query_table import QueryTable
from actors.protocol.run_table import Row, RunTable
from actors.retry import SUCCEEDED, Outcome

_CONTESTED = Outcome("postponed")  # another actor has asked about the run's message, and so may be running it


@contextlib.contextmanager
def _waiting_for_store(row: Row, work: Work) -> Iterator[None]:
    """Pauses the run's timeout while the store is asked for its key, so that a slow store cannot fail the run."""
    row.pause()
    spent = uptime() - work.began
    yield
    work.began = uptime() - spent
    row.resume(work.stage, work.began, work.run.key or "")


class _WorkingFolder:
    """Remembers the current working folder by descriptor, so it is found even if it is renamed or deleted."""

    def __init__(self) -> None:
        self._descriptor = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
        # `os.fchdir` would release the GIL, which can cost each quick run a switch to another thread and back.
        self._fchdir = ctypes.PyDLL(None).fchdir

    def go_back(self) -> None:
        """Undoes a handler's `os.chdir`. It does nothing if the process may no longer enter the folder."""
        self._fchdir(self._descriptor)


class Workers:
    """Runs work on `concurrency` threads, or on one event loop if every handler is async."""

    def __init__(
        self, app: App, work_queue: WorkQueue, runs: RunTable, queries: QueryTable, reporter: Reporter
    ) -> None:
        self._app = app
        self._work_queue = work_queue
        self._runs = runs
        self._queries = queries
        self._reporter = reporter
        self._pid = os.getpid()
        self._interrupters = [Interrupter() for _ in range(work_queue.workers)]
        # For the `running` command: each worker's latest work, and its thread, by the worker's row in the run table.
        self._latest_work: dict[Row, Work] = {}
        self._threads: dict[Row, int] = {}

    def latest_work(self) -> list[tuple[Work, int]]:
        """Each worker's current or last work, with the id of its thread. Any thread may call this."""
        return [(work, self._threads[row]) for row, work in self._latest_work.copy().items()]

    def interrupt(self, token: int) -> None:
        """Interrupts a plain handler, from any thread. An async handler is cancelled by its event loop instead."""
        for interrupter in self._interrupters:
            interrupter.interrupt(token)

    def run(self, event_loop: EventLoop) -> None:
        """Runs work until the work queue has closed."""
        self._event_loop = event_loop
        self._context = contextvars.copy_context()  # each run gets the context variables that `on_start` set
        # Restore the working folder after each run only if there is one worker. With more, that would change it under
        # the other runs.
        self._folder = _WorkingFolder() if self._work_queue.workers == 1 else None
        if event_loop.on_this_thread:
            self._run_event_loop()
            return
        for worker in range(1, self._work_queue.workers):
            spawn(f"worker {worker}", self._run_thread, worker)
        self._run_thread(0)

    def _run_thread(self, worker: int) -> None:
        row = self._runs.row(worker)
        interrupter = self._interrupters[worker]
        work = None
        interrupter.attach()
        self._threads[row] = threading.get_ident()
        while work := self._work_queue.take(work, main=worker == 0):
            context = self._context.copy()
            outcome = context.run(self._prepare, row, work, interrupter)
            if outcome is _CONTESTED:
                continue
            asked = None if outcome else work.claim_key()
            if asked:
                with _waiting_for_store(row, work):
                    outcome = asked.result()
            outcome = (
                outcome
                or self._begin(work)
                or context.run(call, self._app, work, self._event_loop.wait_for, interrupter)
            )
            self._note(row, work, outcome)
            self._finish(row, work, outcome)

    def _run_event_loop(self) -> None:
        import asyncio

        loop = self._event_loop.get()
        tasks = set[asyncio.Task[None]]()
        free = [self._runs.row(worker) for worker in range(self._work_queue.workers)]
        self._threads = dict.fromkeys(free, threading.get_ident())
        unused_interrupter = Interrupter()  # asyncio cancels an async handler at its timeout

        async def perform(row: Row, work: Work) -> None:
            try:
                outcome = self._prepare(row, work, unused_interrupter)
                if outcome is not _CONTESTED:
                    asked = None if outcome else work.claim_key()
                    if asked:
                        with _waiting_for_store(row, work):
                            outcome = await asyncio.wrap_future(asked)
                    outcome = outcome or self._begin(work) or await call_async(self._app, work)
                    self._note(row, work, outcome)
                    self._finish(row, work, outcome)
            except BaseException:
                die()
            del self._latest_work[row]
            free.append(row)
            fill(work)

        def fill(finished: Work | None = None) -> None:
            for work in self._work_queue.take_all(finished, wake):
                task = loop.create_task(perform(free.pop(), work), context=self._context.copy())
                tasks.add(task)  # the event loop keeps only a weak reference
                task.add_done_callback(tasks.discard)
            if self._work_queue.closed:
                loop.stop()

        def wake() -> None:
            loop.call_soon_threadsafe(fill)

        wake()
        loop.run_forever()

    # The steps around the handler's call, which are the same on a thread and on the event loop

    def _prepare(self, row: Row, work: Work, interrupter: Interrupter) -> Outcome | None:
        """Enters the run in the run table, and decodes it. Returns an outcome if the handler is not to be called."""
        run = work.run
        work.began = uptime()
        interrupter.token = work.token
        self._latest_work[row] = work
        row.enter(work.token, work.stage, work.began, work.timeout or 0, work.job_queue.index, run.attempt, run.id)
        if work.query is not None and not self._queries.allows(work.token, work.query):
            row.leave()
            work.contested()
            return _CONTESTED
        return prepare(work, interrupter)

    def _begin(self, work: Work) -> Outcome | None:
        """Reports the run's start. If its outcome is known without calling the handler, returns that instead."""
        if not work.known_outcome:
            work.is_called = True
            if work.counted:
                self._reporter.started(
                    work.job_queue.job, work.run, None if work.start is None else time.time() - work.start
                )
        return work.known_outcome

    def _note(self, row: Row, work: Work, outcome: Outcome) -> None:
        """Records the outcome at once, since another run may kill the actor."""
        if os.getpid() != self._pid:
            os._exit(0 if outcome is SUCCEEDED else 1)  # a child that the handler forked must not become an actor
        if work.is_called:
            work.duration = uptime() - work.began
        work.note(outcome, self._runs)
        row.pause()

    def _finish(self, row: Row, work: Work, outcome: Outcome) -> None:
        if self._folder:
            self._folder.go_back()
        work.finish(outcome)
        row.leave()
