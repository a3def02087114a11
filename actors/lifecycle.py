"""Flags that tell any module whether this process is importing an app, or is stopping."""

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
    """Sets `IS_IMPORTING` during the block. Wrap an app's import in it, since actors are forked afterwards."""
    token = IS_IMPORTING.set(True)
    try:
        yield
    finally:
        IS_IMPORTING.reset(token)
