"""Calls the handler of any kind of job inside the app's `around` hooks, and returns the run's outcome."""

import contextlib
import inspect
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from actors.definitions import AppDefinition
from actors.durations import show
from actors.errors import BadArguments
from actors.formats import LONGEST_ERROR, LONGEST_TRACEBACK, Unreadable, clip
from actors.masking import Mask
from actors.process import tracebacks
from actors.process.work_queue import Work
from actors.retry import INTERRUPTED, SUCCEEDED, Outcome, RetryPolicy
from actors.run import RUN, Concluded, GiveWay, Interrupt, ManagedRun, Reject, Snooze, Stop, Suspend
from actors.telemetry.runs import Observation
from actors.telemetry.sdks import OPENTELEMETRY, SENTRY

OUR_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"
_NOTHING = contextlib.nullcontext()
_NO_SECRETS = Mask()


def call_hooks(hooks: list[Callable[[], object]], wait_for: Callable[[Awaitable[Any]], object]) -> None:
    for hook in hooks:
        result = hook()
        if inspect.isawaitable(result):
            wait_for(result)


def prepare(work: Work, interrupter: contextlib.AbstractContextManager[None] = _NOTHING) -> Outcome | None:
    """Calls `work.prepare`, which decodes the arguments. If that fails or times out, returns the run's outcome."""
    try:
        with interrupter:
            work.prepare()
    except Interrupt as error:
        work.prepare_error = error
        return outcome_of(error, work.run, work.retry, work.timeout)
    except BaseException as error:  # a dataclass's own checks can raise anything
        work.prepare_error = error
        mask = work.run.mask
        cause = str(error) if isinstance(error, BadArguments | Unreadable) else describe(error, mask)[0]
        return Outcome("rejected", mask.text(cause, LONGEST_ERROR))
    return None


def call(
    app: AppDefinition,
    work: Work,
    wait_for: Callable[[Awaitable[Any]], object],
    interrupter: contextlib.AbstractContextManager[None] = _NOTHING,
) -> Outcome:
    """Calls a handler on this thread. `wait_for` runs a coroutine to its end, in case the handler returns one."""
    RUN.set(work.run)
    work.run.begin(app)
    try:
        # The telemetry context is outside the interrupter, so that a timeout never interrupts Sentry's or
        # OpenTelemetry's code.
        with _observed(app, work), interrupter, _around(app):
            result = work.call()
            if result is not None and inspect.isawaitable(result):
                interrupter.__exit__(None, None, None)  # from here on the event loop enforces the timeout
                wait_for(_in_time(app, result, work))
            elif result is not None:
                _refuse_generator(result, work)
    except BaseException as error:
        work.on_error(error)
        return outcome_of(error, work.run, work.retry, work.timeout)
    return SUCCEEDED


async def call_async(app: AppDefinition, work: Work) -> Outcome:
    RUN.set(work.run)
    work.run.begin(app)
    try:
        with _observed(app, work), _around(app):
            result = work.call()
            if inspect.isawaitable(result):
                await _in_time(app, result, work)
            elif result is not None:
                _refuse_generator(result, work)
    except BaseException as error:
        work.on_error(error)
        return outcome_of(error, work.run, work.retry, work.timeout)
    return SUCCEEDED


def _refuse_generator(result: object, work: Work) -> None:
    """Rejects the run if its handler is a generator, which a decorator can hide from the check at import."""
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise Reject(f"{work.run.name} gave a generator, so none of its code has run. Remove the `yield`")


class TimedOut(TimeoutError):
    """An async handler's timeout. Like any timeout, it is retried whatever the retry policy's `on=` says."""


async def _in_time(app: AppDefinition, awaitable: Awaitable[Any], work: Work) -> None:
    """Awaits a handler, and cancels it at its timeout, or sooner if `work.time_out` is called."""
    import asyncio

    def time_out() -> None:
        with contextlib.suppress(RuntimeError):  # the handler has ended meanwhile
            limit.reschedule(0)

    if framework := app.framework:
        framework.enter_event_loop()
    try:
        async with asyncio.timeout(work.timeout) as limit:
            work.time_out = partial(asyncio.get_running_loop().call_soon_threadsafe, time_out)
            work.awaited = awaitable
            await awaitable
    except TimeoutError as error:
        if limit.expired():
            raise TimedOut(f"timed out after {show(work.timeout or 0)}") from error
        raise
    finally:
        work.time_out = None
        work.awaited = None


def _observed(app: AppDefinition, work: Work) -> contextlib.AbstractContextManager[None]:
    if SENTRY not in sys.modules and OPENTELEMETRY not in sys.modules:
        return _NOTHING
    work.observation = Observation(app.jobs[work.run.name], work.run, delayed=work.delayed)
    return work.observation


def _around(app: AppDefinition) -> contextlib.AbstractContextManager[object]:
    if not app.around_hooks:
        return _NOTHING
    if len(app.around_hooks) == 1:
        return app.around_hooks[0]()
    with contextlib.ExitStack() as stack:
        for hook in app.around_hooks:
            stack.enter_context(hook())
        return stack.pop_all()


def outcome_of(error: BaseException, run: ManagedRun, retry: RetryPolicy, timeout: float | None) -> Outcome:
    """Turns what a handler raised into the run's outcome."""
    if isinstance(error, Concluded):
        return error.outcome
    causes = list(_leaves(error))
    if len(causes) == 1:  # a TaskGroup wraps even a single error in a group
        error = causes[0]
    if all(isinstance(cause, Suspend) for cause in causes):
        return Outcome("suspended", str(causes[0]))
    if all(_gives_way(cause, run) for cause in causes):
        return INTERRUPTED
    if all(isinstance(cause, Snooze) for cause in causes):
        return Outcome("snoozed", wait=max(cause.seconds for cause in causes if isinstance(cause, Snooze)))
    summary, trace = describe(error, run.mask)
    if isinstance(error, Interrupt):
        return Outcome("failed", f"timed out after {show(timeout or 0)}", trace)
    if all(isinstance(cause, Stop) for cause in causes):
        return Outcome("stopped", describe(causes[0], run.mask)[0].partition(": ")[2])
    retried = any(isinstance(each, (TimedOut, Interrupt, *retry.on)) for each in (error, *causes))
    rejected = any(isinstance(cause, Reject) for cause in causes)
    return Outcome("failed" if retried and not rejected else "rejected", summary, trace)


def _gives_way(error: BaseException, run: ManagedRun) -> bool:
    """Whether the handler ended early for a stop or a reload, so that it runs again without spending an attempt."""
    return isinstance(error, GiveWay) or (isinstance(error, Stop) and run.has_seen_stopping)


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error


def describe(error: BaseException, mask: Mask = _NO_SECRETS) -> tuple[str, str]:
    """Returns a one-line summary, and a traceback of bounded length that begins in the user's code."""
    try:
        text = " ".join(line.strip() for line in mask.text(str(error), LONGEST_TRACEBACK).splitlines())
    except Exception:
        text = "(it cannot be printed)"
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(OUR_FOLDER):
        frames = frames.tb_next
    prepared = tracebacks.summarize(error, frames)
    trace = "".join(prepared.format())
    # If the traceback is too long, leave out the chained errors. Otherwise clipping would cut the start of the last
    # error's traceback, which shows the user's code.
    if len(trace) > LONGEST_TRACEBACK:
        trace = "".join(prepared.format(chain=False))
    summary = f"{type(error).__name__}: {text}" if text else type(error).__name__
    return clip(summary, LONGEST_ERROR), mask.text(trace.rstrip(), LONGEST_TRACEBACK)
