"""Waits for a condition instead of for a time."""

import time


def until(condition, timeout=30, what=""):
    """Poll `condition` and return its first truthy value. `what` may be a function, called only on failure."""
    deadline = time.monotonic() + timeout
    while True:
        overdue = (began := time.monotonic()) > deadline
        if value := condition():
            return value
        if overdue:
            wanted = (what() if callable(what) else what) or _describe(condition)
            raise AssertionError(f"waited {timeout:g} s in vain for {wanted} (last value: {value!r})")
        time.sleep(min(0.5, max(0.02, time.monotonic() - began)))  # a costly condition must leave the product some CPU


def _describe(condition):
    code = getattr(condition, "__code__", None)
    return f"the condition at {code.co_filename}:{code.co_firstlineno}" if code else repr(condition)
