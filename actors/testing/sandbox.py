"""The sandbox that a test uses to move the clock, and to see what was sent and run."""

import asyncio
import contextlib
import contextvars
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any, Self

from actors import options as check
from actors.app import App
from actors.definitions import Job
from actors.durations import Duration, seconds
from actors.errors import UsageError
from actors.hooks import ActorHooks
from actors.jobs import Loop, SpareLine
from actors.messages.envelope import DeadLetter
from actors.process.calling import call_hooks
from actors.process.threads import EventLoop
from actors.testing.commit_calls import calling_after_commits
from actors.testing.world import Ran, Sent, World


class Sandbox:
    """Runs apps' jobs inside a test. While it is entered, it receives their sends in place of the broker and store.

    Nothing runs until `drain` or `advance`. With `eager`, a send runs at once, or at its transaction's commit, and
    raises its handler's error.
    """

    def __init__(self, *apps: App, now: datetime | None = None, on_start: bool = True, eager: bool = False) -> None:
        if not apps or not all(isinstance(app, App) for app in apps):
            raise UsageError("Sandbox takes one app or more, as in Sandbox(app).")
        if now is not None and not (isinstance(now, datetime) and now.utcoffset() is not None):
            raise UsageError(f"now={now!r:.60} must be a datetime with a time zone, such as datetime.now(UTC).")
        self._apps = apps
        self._on_start = on_start
        self._test_loop: asyncio.AbstractEventLoop | None = None
        self._is_eager = check.flag(eager, "eager")
        self._world = World(apps, now.timestamp() if now else round(time.time(), 3), is_eager=eager)
        self._patches = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._take_over_sends()
        self._start()
        return self

    def __exit__(self, error_class: object = None, *_: object) -> None:
        try:
            try:
                # Run what is due, in case we missed a commit. Otherwise a handler's error could go unnoticed.
                if self._is_eager and error_class is None:
                    self._advance(0)
            finally:
                self._call_hooks(lambda app: app.stop_hooks)
        finally:
            self._close()

    async def __aenter__(self) -> Self:
        """Enters the sandbox. Async hooks and handlers will use the test's event loop, and sync ones another thread."""
        self._test_loop = asyncio.get_running_loop()
        self._world.event_loop = EventLoop(on_this_thread=False, borrowed=self._test_loop)
        self._thread = self._world.thread = ThreadPoolExecutor(1)
        self._take_over_sends()
        await self._off_the_loop(self._start)
        return self

    async def __aexit__(self, error_class: object = None, *_: object) -> None:
        try:
            await self._off_the_loop(self.__exit__, error_class)
        finally:
            self._thread.shutdown(wait=False)

    async def _off_the_loop(self, function: Callable[..., None], *args: object) -> None:
        """Calls a function on the sandbox's thread, so that the event loop stays free for async handlers."""
        if self._test_loop is None:
            raise UsageError("To await a sandbox, enter it with `async with Sandbox(app)`.")
        # Check for commits here first, since some connections work only on the thread that made them.
        self._world.take_commits()
        await self._test_loop.run_in_executor(self._thread, contextvars.copy_context().run, function, *args)

    def _take_over_sends(self) -> None:
        self._destinations = [app.destination for app in self._apps]
        for app in self._apps:
            app.destination = self._world
        if self._is_eager:
            self._patches.enter_context(calling_after_commits(self._world.after_send, self._world.after_send_async))

    def _start(self) -> None:
        try:
            for app in self._apps:
                if app.adoption:
                    app.adoption.declare_jobs()
            self._call_hooks(lambda app: app.start_hooks)
            if self._is_eager:
                self._advance(0)
        except BaseException:
            self._close()
            raise

    def _call_hooks(self, hooks_of: Callable[[App], ActorHooks]) -> None:
        """Calls the start or stop hooks, as one actor that runs all the jobs would."""
        for app in self._apps if self._on_start else ():
            with self._world.busy():
                call_hooks(hooks_of(app).for_actor(app.jobs.values()), self._world.event_loop.wait_for)

    def _close(self) -> None:
        self._patches.close()
        for app, destination in zip(self._apps, self._destinations, strict=True):
            app.destination = destination
        self._world.close()

    @property
    def sent(self) -> list[Sent]:
        """All that was sent or published. A send in a transaction appears once that has committed."""
        self._world.take_commits()
        self._world.after_send()
        return self._world.sent

    @property
    def runs(self) -> list[Ran]:
        """Every run so far, with its outcome."""
        self._world.after_send()
        return self._world.runs

    @property
    def dead(self) -> list[DeadLetter]:
        """The dead letters so far."""
        self._world.after_send()
        return self._world.dead

    @property
    def now(self) -> datetime:
        """The sandbox's simulated time. It does not affect `time.time()` or `datetime.now()`."""
        return datetime.fromtimestamp(self._world.time, UTC)

    def start(self, job: Loop[Any, Any] | SpareLine[Any, Any]) -> None:
        """Starts a loop or a spare line. They do not run in a sandbox until they are started."""
        if not isinstance(job, Loop | SpareLine) or job.app not in self._apps:
            raise UsageError(f"{job!r} is not a loop or a spare line of the sandbox's apps. Give the function itself.")
        self._world.start(job)

    def interrupt(self, job: Job[Any, Any], *, after_each_step: bool = False) -> None:
        """Asks the job's next run to end early, as a stop or a reload does.

        With `after_each_step`, all its runs from now on give way after each new `step` and each `advance`.
        """
        if not isinstance(job, Job) or job.app not in self._apps:
            raise UsageError(f"{job!r} is not a job of the sandbox's apps. Give the function itself.")
        if check.flag(after_each_step, "after_each_step"):
            self._world.to_interrupt_after_steps.add(job)
        else:
            self._world.to_interrupt.add(job)

    def drain(self) -> None:
        """Runs all that is due now, and all that those runs send."""
        self.advance(0)

    def advance(self, duration: Duration) -> None:
        """Moves the clock forward, and runs each job at the time at which it falls due."""
        if self._test_loop:  # an async handler would wait for the event loop, which would be waiting for us
            raise UsageError("This sandbox was entered with `async with`. Await its drain_async() or advance_async().")
        self._advance(duration)

    async def drain_async(self) -> None:
        await self.advance_async(0)

    async def advance_async(self, duration: Duration) -> None:
        await self._off_the_loop(self._advance, duration)

    def _advance(self, duration: Duration) -> None:
        self._world.run_until(self._world.time + seconds(duration, "duration", least=0))
