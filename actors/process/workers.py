"""The actor's task loop: takes work from the desk and runs it, on threads or on one event loop."""

import contextvars
import os
import time
from collections.abc import Callable
from typing import Any

from actors.app import App
from actors.process.alarm import Alarm
from actors.process.calling import call, call_async, prepare
from actors.process.linux import uptime
from actors.process.reporter import Reporter
from actors.process.threads import EventLoop, die, spawn
from actors.process.work_queue import Work, WorkQueue
from actors.protocol.query_table import QueryTable
from actors.protocol.run_table import Row, RunTable
from actors.retry import SUCCEEDED, Outcome


class Workers:
    def __init__(
        self, app: App, work_queue: WorkQueue, runs: RunTable, queries: QueryTable, reporter: Reporter
    ) -> None:
        self._app, self._work_queue, self._runs, self._queries, self._reporter = (
            app,
            work_queue,
            runs,
            queries,
            reporter,
        )
        self._pid, self._alarms = os.getpid(), [Alarm() for _ in range(work_queue.concurrency)]

    def interrupt(self, token: int) -> None:
        """From any thread. An async handler is cancelled by its event loop instead."""
        for alarm in self._alarms:
            alarm.ring(token)

    def run(self, event_loop: EventLoop) -> None:
        """Returns when the desk has closed."""
        self._event_loop = event_loop
        self._context = contextvars.copy_context()  # each run starts from what `on_start` left
        if event_loop.on_this_thread:
            self._run_event_loop()
            return
        for worker in range(1, self._work_queue.concurrency):
            spawn(f"lane {worker}", self._run_thread, worker)
        self._run_thread(0)

    def _run_thread(self, worker: int) -> None:
        row, alarm, work = self._runs.row(worker), self._alarms[worker], None
        alarm.attach()
        while work := self._work_queue.take(work, main=worker == 0):
            if not (started := self._enter(row, work)):
                continue
            alarm.token, context = work.token, self._context.copy()
            outcome = context.run(prepare, work, alarm)
            if work.blocks and not outcome:
                outcome, started = self._begin_off_the_clock(row, work, started)
            if (outcome := outcome or work.known_outcome) is None:
                self._report_start(work)
                outcome = context.run(call, self._app, work, self._event_loop.wait_for, alarm)
                self._stop_the_clock(work, outcome, started)
            work.note(outcome, self._runs)
            row.pause()
            work.finish(outcome)
            row.leave()

    def _run_event_loop(self) -> None:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        loop, tasks = self._event_loop.get(), set[asyncio.Task[None]]()
        free = [self._runs.row(worker) for worker in range(self._work_queue.concurrency)]
        helper = ThreadPoolExecutor(1)  # the store has one connection, and the default executor is the user's

        async def off_loop(function: Callable[..., Any], *args: object) -> Any:
            return await loop.run_in_executor(helper, function, *args)

        async def perform(row: Row, work: Work) -> None:
            if not (started := self._enter(row, work)):
                return
            outcome = prepare(work)
            if work.blocks and not outcome:
                outcome, started = await off_loop(self._begin_off_the_clock, row, work, started)
            if (outcome := outcome or work.known_outcome) is None:
                self._report_start(work)
                outcome = await call_async(self._app, work)
                self._stop_the_clock(work, outcome, started)
            work.note(outcome, self._runs)
            row.pause()
            if work.blocks:
                await off_loop(work.finish, outcome)
            else:
                work.finish(outcome)
            row.leave()

        async def occupy(row: Row, work: Work) -> None:
            try:
                await perform(row, work)
            except BaseException:
                die()
            free.append(row)
            fill(work)

        def fill(finished: Work | None = None) -> None:
            for work in self._work_queue.take_all(finished, wake):
                tasks.add(task := loop.create_task(occupy(free.pop(), work), context=self._context.copy()))
                task.add_done_callback(tasks.discard)
            if self._work_queue.closed:
                loop.stop()

        def wake() -> None:
            loop.call_soon_threadsafe(fill)

        wake()
        loop.run_forever()

    def _enter(self, row: Row, work: Work) -> float:
        """Gives the uptime, or 0 if another holder has asked about its message, and so may be running it."""
        started, run = uptime(), work.run
        row.enter(work.token, work.stage, started, work.timeout or 0, work.job_queue.index, run.attempt, run.id)
        if work.query is None or self._queries.allows(work.token, work.query):
            return started
        row.leave()
        work.contested()
        return 0

    def _begin_off_the_clock(self, row: Row, work: Work, started: float) -> tuple[Outcome | None, float]:
        """A slow store must not cost a run its time, nor an attempt."""
        row.pause()
        spent = uptime() - started
        if outcome := work.begin():
            return outcome, started
        row.resume(work.stage, started := uptime() - spent, work.run.key or "")
        return None, started

    def _report_start(self, work: Work) -> None:
        if work.counted:
            self._reporter.started(
                work.job_queue.job, work.run, None if work.start is None else time.time() - work.start
            )

    def _stop_the_clock(self, work: Work, outcome: Outcome, started: float) -> None:
        if os.getpid() != self._pid:
            os._exit(0 if outcome is SUCCEEDED else 1)  # a child that the handler forked must not become an actor
        work.duration = uptime() - started
