"""Flags that tell any module whether this process is importing an app, or is stopping."""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar

STOPPING = threading.Event()  # set in an actor once a stop or a reload has asked its runs to end early

# While this is true, calls such as `schedule` leave no thread and no open connection behind, since the process is about
# to be forked.
IS_IMPORTING = ContextVar("is importing", default=False)
# True while a command imports the app. That code may not be deployed yet, and supervisors of an earlier release may
# still be using the store. So the import changes no schedule, and does not upgrade the store.
IS_FOR_A_COMMAND = ContextVar("is for a command", default=False)


def importing() -> contextlib.AbstractContextManager[None]:
    """Sets `IS_IMPORTING` during the block. Wrap an app's import in it, since actors are forked afterwards."""
    return _setting(IS_IMPORTING)


def for_a_command() -> contextlib.AbstractContextManager[None]:
    """Sets `IS_FOR_A_COMMAND` during the block."""
    return _setting(IS_FOR_A_COMMAND)


@contextlib.contextmanager
def _setting(flag: ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)
