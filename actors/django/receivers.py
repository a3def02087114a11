"""Tells whether an async task may send one of Django's signals on the event loop, or needs a thread for that.

A receiver is a plain function, which may query the database. But most projects have only Django's own receivers, which
write a line to the log, and the way to a thread and back takes ten times as long as the rest of a quick run.
"""

import logging
from typing import Any

from actors.django import internals
from actors.django.api import PACKAGE

_LOGGER = logging.getLogger(PACKAGE)


def may_block(signal: Any) -> bool:
    """Whether sending the signal for a task that starts or succeeds may call anything that waits for I/O."""
    modules = [getattr(receiver, "__module__", None) or "" for receiver in internals.receivers_of(signal)]
    return not all(module.startswith(f"{PACKAGE}.") for module in modules) or _may_logging_block()


def _may_logging_block() -> bool:
    """Whether Django's receivers log to anything but a stream or a file, such as a handler that writes to a table."""
    logger = _LOGGER if _LOGGER.isEnabledFor(logging.INFO) else None
    while logger:
        if any(each.level <= logging.INFO and not isinstance(each, logging.StreamHandler) for each in logger.handlers):
            return True
        logger = logger.parent if logger.propagate else None
    return False
