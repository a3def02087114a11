"""The phases of a process that code in any layer must allow for: importing an app, and giving way."""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar

STOPPING = threading.Event()  # set in an actor that a stop or a reload has asked to give way

# While it is set, a call such as `schedule` leaves no thread and no open connection behind.
IS_IMPORTING = ContextVar("is importing", default=False)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Marks the time in which a supervisor imports an app. Actors are forked from that process afterwards."""
    token = IS_IMPORTING.set(True)
    try:
        yield
    finally:
        IS_IMPORTING.reset(token)
