"""Cancels a blocking C call, such as a database query, when the handler that made it times out.

Off the main thread, the timeout's exception is raised only once that call has returned.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator

_ways_to_end: dict[int, Callable[[], None]] = {}  # by thread


@contextlib.contextmanager
def ended_by(function: Callable[[], None]) -> Iterator[None]:
    """Inside the block, a timeout on this thread calls `function`, as to cancel a query. It must not block."""
    thread = threading.get_ident()
    _ways_to_end[thread] = function
    try:
        yield
    finally:
        _ways_to_end.pop(thread, None)


def end(thread: int) -> None:
    if function := _ways_to_end.get(thread):
        function()
