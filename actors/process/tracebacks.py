"""Formats tracebacks as Python does, but each distinct stack only once.

When a service is down, thousands of runs fail in the same place. Formatting their stack, which reads and parses the
source of each line, would take several times as long as all the rest of a run.
"""

import traceback
from collections.abc import Iterator
from types import TracebackType

MOST_FRAMES = 40  # the innermost frames of each stack are kept
_MOST_STACKS = 200
_stacks: dict[tuple[object, ...], "_FormattedStack"] = {}


class _FormattedStack(traceback.StackSummary):
    def __init__(self, frames: TracebackType | None) -> None:
        stack = traceback.extract_tb(frames, limit=-MOST_FRAMES)
        super().__init__(stack)
        self._lines = stack.format()

    def format(self, **_: object) -> list[str]:
        return self._lines


def summarize(error: BaseException, frames: TracebackType | None) -> traceback.TracebackException:
    """Prepares the error and those chained to it for formatting. `frames` stands for the error's own traceback."""
    whole = traceback.TracebackException(type(error), error, frames, limit=0, compact=True)
    whole.stack = _stack_of(frames)
    pending = list(_linked(whole, error))
    while pending:
        summary, linked = pending.pop()
        summary.stack = _stack_of(linked.__traceback__)
        pending += _linked(summary, linked)
    return whole


def _linked(
    summary: traceback.TracebackException, error: BaseException
) -> Iterator[tuple[traceback.TracebackException, BaseException]]:
    """The error's cause, its context and a group's members, each with its summary, if they are to be shown."""
    if summary.__cause__ is not None and error.__cause__ is not None:
        yield summary.__cause__, error.__cause__
    if summary.__context__ is not None and error.__context__ is not None:
        yield summary.__context__, error.__context__
    if isinstance(error, BaseExceptionGroup):
        yield from zip(summary.exceptions or (), error.exceptions, strict=False)


def _stack_of(frames: TracebackType | None) -> _FormattedStack:
    places = []
    frame = frames
    while frame:
        code = frame.tb_frame.f_code
        places.append((code, code.co_filename, frame.tb_lasti, frame.tb_lineno))  # equal code can be in two files
        frame = frame.tb_next
    key = tuple(places[-MOST_FRAMES:])
    stack = _stacks.get(key)
    if stack is None:
        if len(_stacks) >= _MOST_STACKS:
            _stacks.clear()
        stack = _stacks[key] = _FormattedStack(frames)
    return stack
