"""An actor's last steps: its `on_stop` hooks, then what Python does at any exit, each within a time limit."""

import faulthandler
import logging
import os
import threading
from collections.abc import Callable, Sequence
from typing import NoReturn

from actors.durations import show
from actors.process import buffers, python_private
from actors.process.calling import call_hooks, describe
from actors.process.interrupter import Interrupter
from actors.process.supervisor_pipe import SupervisorPipe
from actors.process.threads import EventLoop, spawn
from actors.protocol.actor_messages import LogEntry
from actors.run import Interrupt

# In seconds
HOOKS_LIMIT = 10.0
THREADS_LIMIT = 2.0
ATEXIT_LIMIT = 10.0
WHOLE_LIMIT = 25.0  # ends the process even if a step ignores its interrupt or holds the GIL


def leave(
    supervisor: SupervisorPipe, status: int, hooks: Sequence[Callable[[], object]], event_loop: EventLoop
) -> NoReturn:
    """Runs the exit steps and ends the process. Call it on the main thread.

    Heartbeats go on meanwhile, so what the steps log reaches the supervisor.
    """
    try:
        faulthandler.dump_traceback_later(WHOLE_LIMIT, exit=True, file=2)
        supervisor.flush_and_wait()
        buffers.flush_files()  # flush first too, in case a later step hangs
        if hooks:
            _within(HOOKS_LIMIT, "on_stop hooks", supervisor, lambda: _call_stop_hooks(hooks, event_loop, supervisor))
        _within(THREADS_LIMIT, "threads", supervisor, python_private.join_threads)
        _within(ATEXIT_LIMIT, "atexit functions", supervisor, python_private.run_atexit_functions)
        buffers.close_files()
    finally:
        try:
            supervisor.flush_and_wait()
        finally:
            os._exit(status)


def _call_stop_hooks(hooks: Sequence[Callable[[], object]], event_loop: EventLoop, supervisor: SupervisorPipe) -> None:
    for hook in hooks:
        try:
            call_hooks([hook], event_loop.wait_for)
        except Interrupt:
            raise
        except BaseException as error:
            summary, trace = describe(error)
            text = f"on_stop hook {getattr(hook, '__name__', type(hook).__name__)} raised {summary}"
            supervisor.say(LogEntry("log", supervisor.pool, text, logging.ERROR, traceback=trace))


def _within(limit: float, what: str, supervisor: SupervisorPipe, step: Callable[[], object]) -> None:
    """Calls `step`, and interrupts it after `limit` seconds, in the same way as a handler that has timed out."""
    interrupter = Interrupter()
    ended = threading.Event()

    def watch() -> None:
        if not ended.wait(limit):
            text = f"{what} took more than {show(limit)} to end, so actor {os.getpid()} leaves without waiting"
            supervisor.say(LogEntry("log", supervisor.pool, text, logging.WARNING))
            interrupter.interrupt(interrupter.token)

    interrupter.attach()
    spawn("time limit", watch)
    try:
        with interrupter:
            step()
    except Interrupt:
        pass
    finally:
        ended.set()
