"""Reads where a run is in its code, from another thread and without disturbing it."""

import inspect
import traceback
from collections.abc import Iterator
from types import FrameType

from actors.formats import LONGEST_TRACEBACK, clip
from actors.process import calling, python_private

_ENTRY_POINTS = {calling.prepare.__code__, calling.call.__code__, calling.call_async.__code__}


def stack_of(thread: int, awaited: object) -> str:
    """Formats a run's stack like a traceback, from the user's first frame to the innermost.

    `thread` is the id of the worker's thread. `awaited` is the handler's coroutine if it has one, or else None.
    """
    innermost = python_private.current_frames()
    frames = list(_suspended_frames(awaited))
    if not frames:
        frames = _frames_down_to(innermost[thread])
    else:
        # A coroutine that is executing, and so blocks its event loop, has its frames on the stack of the loop's thread.
        stacks = map(_frames_down_to, innermost.values())
        frames = next((stack for stack in stacks if frames[0] in stack), frames)
    while frames and frames[0].f_code.co_filename.startswith(calling.OUR_FOLDER):
        del frames[0]
    places = [(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name, None) for frame in frames]
    return clip("".join(traceback.format_list(places)).rstrip(), LONGEST_TRACEBACK)


def _frames_down_to(innermost: FrameType) -> list[FrameType]:
    """The frames from our call of the user's code down to `innermost`. Empty if the thread is in no such call."""
    frames: list[FrameType] = []
    for frame, _ in traceback.walk_stack(innermost):
        frames.append(frame)
        if frame.f_code in _ENTRY_POINTS:
            return frames[::-1]
    return []


def _suspended_frames(awaited: object) -> Iterator[FrameType]:
    """The frames of a coroutine and of those that it awaits, outermost first. They end at a future or a task."""
    while inspect.iscoroutine(awaited) and (frame := awaited.cr_frame):
        yield frame
        awaited = awaited.cr_await
