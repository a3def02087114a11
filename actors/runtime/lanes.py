"""The actor's task loop: takes work from the desk and runs it, on threads or on one event loop."""

import contextvars
import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from actors.declare.app import App
from actors.io.linux import uptime
from actors.io.slate import Slate
from actors.rules.retry import SUCCEEDED, Outcome
from actors.runtime.calling import call, call_async
from actors.runtime.desk import Desk, Work
from actors.runtime.reporter import Reporter
from actors.runtime.threads import die, spawn

if TYPE_CHECKING:
    import asyncio

_TIME_TO_CANCEL = 1.0  # an async handler is cancelled at its timeout, and killed only if that does not end it


class Lanes:
    def __init__(self, app: App, desk: Desk, slate: Slate, reporter: Reporter, *, all_async: bool) -> None:
        self._app, self._desk, self._slate, self._reporter, self._all_async = app, desk, slate, reporter, all_async
        self._pid = os.getpid()
        self._starting_loop = threading.Lock()

    @cached_property
    def _loop(self) -> "asyncio.AbstractEventLoop":
        """The actor's one event loop. It has the main thread, unless a plain handler needs that."""
        import asyncio

        loop = asyncio.new_event_loop()
        if self._all_async:
            asyncio.set_event_loop(loop)
        else:
            spawn("event loop", loop.run_forever)
        return loop

    def _wait_for(self, awaitable: Awaitable[Any]) -> None:
        import asyncio

        async def guarded() -> BaseException | None:
            try:
                await awaitable
            except BaseException as error:  # SystemExit would end the event loop
                return error
            return None

        with self._starting_loop:
            loop = self._loop
        if self._all_async:
            error = loop.run_until_complete(guarded())
        else:
            error = asyncio.run_coroutine_threadsafe(guarded(), loop).result()
        if error:
            raise error

    def call_start_hooks(self) -> None:
        if self._all_async:
            _ = self._loop
        for hook in self._app.start_hooks:
            if inspect.isawaitable(result := hook()):
                self._wait_for(result)

    def run(self) -> None:
        """Returns when the desk has closed."""
        self._context = contextvars.copy_context()  # each run starts from what `on_start` left
        if self._all_async:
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
                outcome = self._context.copy().run(call, self._app, work, self._wait_for)
                self._end(lane, work, outcome, started)
            work.finish(outcome)

    def _run_event_loop(self) -> None:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        loop, free, tasks = self._loop, list(range(self._desk.lanes)), set[asyncio.Task[None]]()
        helper = ThreadPoolExecutor(1)  # the store has one connection, and the default executor is the user's

        async def off_loop(function: Callable[..., Any], *args: object) -> Any:
            return await loop.run_in_executor(helper, function, *args)

        async def perform(lane: int, work: Work) -> None:
            try:
                if (outcome := await off_loop(work.begin) if work.blocks else work.begin()) is None:
                    started = self._begin(lane, work, _TIME_TO_CANCEL)
                    outcome = await call_async(self._app, work)
                    self._end(lane, work, outcome, started)
                await off_loop(work.finish, outcome) if work.blocks else work.finish(outcome)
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
