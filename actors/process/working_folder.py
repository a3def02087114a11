"""Takes an actor back to its folder after a run that has left it. Other runs pay no system call for that."""

import functools
import os
from collections.abc import Callable
from typing import Any

_has_moved = False


def watch() -> None:
    """Call it before the app is imported, which may say `from os import chdir`.

    An audit hook would see the same calls, but would slow down every `id()`, `open()` and log record of the app.
    """
    for name in ("chdir", "fchdir"):
        setattr(os, name, _noting(getattr(os, name)))
    os.supports_fd.add(os.chdir)


def _noting(change: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(change)
    def noted(*args: Any, **kwargs: Any) -> None:
        global _has_moved
        _has_moved = True
        change(*args, **kwargs)

    noted.__module__ = "os"  # where pickle finds it
    return noted


class WorkingFolder:
    """The folder that the process is in now, even if it is renamed or deleted later."""

    def __init__(self) -> None:
        self._descriptor = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))

    def go_back(self) -> None:
        global _has_moved
        if _has_moved:
            os.fchdir(self._descriptor)
            _has_moved = False
