"""The actor's task loop: takes work from the desk and runs it, on threads or on one event loop."""

import contextvars
import os
import time
from collections.abc import Callable
from typing import Any

from actors.declare.app import App
from actors.io.linux import uptime
from actors.io.slate import Slate
from actors.rules.retry import SUCCEEDED, Outcome
from actors.runtime.calling import call, call_async
from actors.runtime.desk import Desk, Work
from actors.runtime.event_loop import EventLoop
from actors.runtime.reporter import Reporter
from actors.runtime.threads import die, spawn

_TIME_TO_CANCEL = 1.0  # an async handler is cancelled at its timeout, and killed only if that does not end it


class Lanes:
    def __init__(self, app: App, desk: Desk, slate: Slate, reporter: Reporter, event_loop: EventLoop) -> None:
        self._app, self._desk, self._slate, self._reporter = app, desk, slate, reporter
        self._pid, self._event_loop = os.getpid(), event_loop

    def run(self) -> None:
        """Returns when the desk has closed."""
        self._context = contextvars.copy_context()  # each run starts from what `on_start` left
        if self._event_loop.on_this_thread:
            self._run_event_loop()
            return
        for lane in range(1, self._desk.lanes):
            spawn(f"lane {lane}", self._run_thread, lane)
        self._run_thread(0)

    def _run_thread(self, lane: int) -> None:
        work = None
        while work := self._desk.take(work, main=lane == 0):
            if (outcome := work.begin()) is None:
                started = self._begin(lane, work, 0)
                outcome = self._context.copy().run(call, self._app, work, self._event_loop.wait_for)
                self._end(lane, work, outcome, started)
            work.finish(outcome)

    def _run_event_loop(self) -> None:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        loop, free, tasks = self._event_loop.get(), list(range(self._desk.lanes)), set[asyncio.Task[None]]()
        helper = ThreadPoolExecutor(1)  # the store has one connection, and the default executor is the user's

        async def off_loop(function: Callable[..., Any], *args: object) -> Any:
            return await loop.run_in_executor(helper, function, *args)

        async def perform(lane: int, work: Work) -> None:
            try:
                if (outcome := await off_loop(work.begin) if work.blocks else work.begin()) is None:
                    started = self._begin(lane, work, _TIME_TO_CANCEL)
                    outcome = await call_async(self._app, work)
                    self._end(lane, work, outcome, started)
                if work.blocks:
                    await off_loop(work.finish, outcome)
                else:
                    work.finish(outcome)
            except BaseException:
                die()
            free.append(lane)
            fill(work)

        def fill(finished: Work | None = None) -> None:
            for work in self._desk.take_all(finished, wake):
                tasks.add(task := loop.create_task(perform(free.pop(), work), context=self._context.copy()))
                task.add_done_callback(tasks.discard)
            if self._desk.closed:
                loop.stop()

        def wake() -> None:
            loop.call_soon_threadsafe(fill)

        wake()
        loop.run_forever()

    def _begin(self, lane: int, work: Work, leeway: float) -> float:
        started = uptime()
        self._slate.begin(lane, work.token, started, work.timeout or 0, leeway, work.tray.index, work.run.id)
        if work.counted:
            self._reporter.started(work.tray.job, work.run, None if work.start is None else time.time() - work.start)
        return started

    def _end(self, lane: int, work: Work, outcome: Outcome, started: float) -> None:
        if os.getpid() != self._pid:
            os._exit(0 if outcome is SUCCEEDED else 1)  # a child that the handler forked must not become an actor
        ended = uptime()
        work.duration = ended - started
        if outcome is SUCCEEDED and work.receipt:
            self._slate.returned(work.receipt, ended)
        self._slate.end(lane)
