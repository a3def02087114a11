"""Ends a call in C, such as a query, in which a handler's thread is blocked when it times out.

Off the main thread, the timeout's exception is raised only once that call has returned.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator

_ways_to_end: dict[int, Callable[[], None]] = {}  # by thread


@contextlib.contextmanager
def ended_by(function: Callable[[], None]) -> Iterator[None]:
    """Registers the function that ends this thread's blocking calls, as by cancelling its query. It must not wait."""
    thread = threading.get_ident()
    _ways_to_end[thread] = function
    try:
        yield
    finally:
        _ways_to_end.pop(thread, None)


def end(thread: int) -> None:
    if function := _ways_to_end.get(thread):
        function()
