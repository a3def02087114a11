"""A pytest plugin that gives a test marked `exclusive` the whole machine: the other workers wait until it has ended.

Every other test holds a shared lock while it runs, and an exclusive test holds that lock alone. A second lock makes the
tests queue up for the first, so that a stream of short tests cannot keep an exclusive one waiting.
"""

import contextlib
import fcntl
from pathlib import Path

import pytest

# Any two files would do. These exist in every checkout, and locking them does not change them.
_MACHINE = Path(__file__)
_QUEUE = Path(__file__).with_name("__init__.py")


@contextlib.contextmanager
def _locked(path, mode):
    with path.open() as file:
        fcntl.flock(file, mode)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing would not free it while a forked child has the file open


def pytest_collection_modifyitems(items):
    """Exclusive tests go first, when there is nothing to wait for."""
    items.sort(key=lambda item: not item.get_closest_marker("exclusive"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    mode = fcntl.LOCK_EX if item.get_closest_marker("exclusive") else fcntl.LOCK_SH
    with contextlib.ExitStack() as stack:
        with _locked(_QUEUE, fcntl.LOCK_EX):
            stack.enter_context(_locked(_MACHINE, mode))
        return (yield)
