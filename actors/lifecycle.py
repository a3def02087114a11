"""Flags that tell any module whether this process is importing an app, or is stopping."""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar

STOPPING = threading.Event()  # set in an actor once a stop or a reload has asked its runs to end early

# While this is true, calls such as `schedule` leave no thread and no open connection behind, since the process is about
# to be forked.
IS_IMPORTING = ContextVar("is importing", default=False)
# False while a command imports the app, since supervisors of an earlier release may still be using the store.
MAY_UPGRADE_STORE = ContextVar("may upgrade store", default=True)


def importing() -> contextlib.AbstractContextManager[None]:
    """Sets `IS_IMPORTING` during the block. Wrap an app's import in it, since actors are forked afterwards."""
    return _setting(IS_IMPORTING, True)


def without_upgrading_store() -> contextlib.AbstractContextManager[None]:
    """During the block, using a store of an earlier format raises `EarlierFormat`."""
    return _setting(MAY_UPGRADE_STORE, False)


@contextlib.contextmanager
def _setting(flag: ContextVar[bool], value: bool) -> Iterator[None]:
    token = flag.set(value)
    try:
        yield
    finally:
        flag.reset(token)
