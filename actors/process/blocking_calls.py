"""Ends a call in C that a handler's thread is blocked in. Off the main thread, a timeout must wait for it to return."""

import contextlib
import threading
from collections.abc import Callable, Iterator

_ways_to_end: dict[int, Callable[[], None]] = {}  # by thread


@contextlib.contextmanager
def ended_by(function: Callable[[], None]) -> Iterator[None]:
    """Names the way to end this thread's calls, such as cancelling its query. The function must not wait."""
    thread = threading.get_ident()
    _ways_to_end[thread] = function
    try:
        yield
    finally:
        _ways_to_end.pop(thread, None)


def end(thread: int) -> None:
    if function := _ways_to_end.get(thread):
        function()
