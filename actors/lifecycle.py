"""Flags for the two phases of a process that code in any layer must allow for: importing an app, and stopping."""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar

STOPPING = threading.Event()  # set in an actor once a stop or a reload has asked its runs to end early

# While this is true, calls such as `schedule` leave no thread and no open connection behind, since the process is about
# to be forked.
IS_IMPORTING = ContextVar("is importing", default=False)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Marks the time in which a supervisor imports an app. Actors are forked from that process afterwards."""
    token = IS_IMPORTING.set(True)
    try:
        yield
    finally:
        IS_IMPORTING.reset(token)
