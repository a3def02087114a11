"""Marks the time in which a supervisor imports an app. Actors are forked from that process afterwards."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

# While it is set, a call such as `schedule` leaves no thread and no open connection behind.
IS_IMPORTING = ContextVar("is importing", default=False)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    token = IS_IMPORTING.set(True)
    try:
        yield
    finally:
        IS_IMPORTING.reset(token)
