"""Calls a handler inside the app's `around` hooks, and names how it ended. Every kind of job runs through here."""

import contextlib
import inspect
import traceback
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from actors.declare.app import App
from actors.declare.context import RUN, Reject, Snooze, Stop
from actors.rules.durations import show
from actors.rules.formats import LONGEST_ERROR, LONGEST_TRACEBACK, clip
from actors.rules.retry import SUCCEEDED, Outcome, RetryPolicy
from actors.runtime.desk import Work

_OUR_FOLDER = str(Path(__file__).parent)


def call_start_hooks(app: App, wait_for: Callable[[Awaitable[Any]], object]) -> None:
    for hook in app.start_hooks:
        if inspect.isawaitable(result := hook()):
            wait_for(result)


def call(app: App, work: Work, wait_for: Callable[[Awaitable[Any]], object]) -> Outcome:
    """`wait_for` runs a coroutine to its end, should the handler give one."""
    RUN.set(work.run)
    try:
        with _around(app):
            if (result := work.call()) is not None and inspect.isawaitable(result):
                wait_for(_in_time(result, work.timeout))
    except BaseException as error:
        return outcome_of(error, work.retry)
    return SUCCEEDED


async def call_async(app: App, work: Work) -> Outcome:
    RUN.set(work.run)
    try:
        with _around(app):
            if inspect.isawaitable(result := work.call()):
                await _in_time(result, work.timeout)
    except BaseException as error:
        return outcome_of(error, work.retry)
    return SUCCEEDED


class TimedOut(TimeoutError):
    """Counts as an attempt whatever the policy's `on=` says, as it does when the process has to be killed."""


async def _in_time(awaitable: Awaitable[Any], timeout: float | None) -> None:
    import asyncio

    try:
        async with asyncio.timeout(timeout) as limit:
            await awaitable
    except TimeoutError as error:
        if timeout is not None and limit.expired():
            raise TimedOut(f"timed out after {show(timeout)}") from error
        raise


_NOTHING = contextlib.nullcontext()


def _around(app: App) -> contextlib.AbstractContextManager[object]:
    if not app.around_hooks:
        return _NOTHING
    with contextlib.ExitStack() as stack:
        for hook in app.around_hooks:
            stack.enter_context(hook())
        return stack.pop_all()


def outcome_of(error: BaseException, policy: RetryPolicy) -> Outcome:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:  # as a TaskGroup wraps it
        error = error.exceptions[0]
    if isinstance(error, Snooze):
        return Outcome("snoozed", wait=error.seconds)
    summary, trace = describe(error)
    if isinstance(error, Stop):
        return Outcome("stopped", summary.partition(": ")[2])
    retried = isinstance(error, (TimedOut, *policy.on)) and not isinstance(error, Reject)
    return Outcome("failed" if retried else "rejected", summary, trace)


def describe(error: BaseException) -> tuple[str, str]:
    """One line, and a bounded traceback that begins in the user's code."""
    try:
        text = " ".join(line.strip() for line in str(error).splitlines())
    except Exception:
        text = "(it cannot be printed)"
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OUR_FOLDER):
        frames = frames.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames, limit=-40))
    if len(trace) > LONGEST_TRACEBACK:  # or the cut would fall where the last traceback begins, in the user's code
        trace = "".join(traceback.format_exception(type(error), error, frames, limit=-40, chain=False))
    summary = f"{type(error).__name__}: {text}" if text else type(error).__name__
    return clip(summary, LONGEST_ERROR), clip(trace.rstrip(), LONGEST_TRACEBACK)
