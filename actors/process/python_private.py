"""The only file that uses private names of the standard library or of `multiprocess`, or replaces a part of them.

Each function says why. Importing this file checks the names, so a Python that lacks one is refused at the start.
"""

import atexit
import contextlib
import importlib.machinery
import io
import logging
import platform
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from actors.errors import UsageError


def check_names() -> None:
    owners = {
        "threading._shutdown": threading,
        "atexit._run_exitfuncs": atexit,
        "atexit._clear": atexit,
        "sys._current_frames": sys,
        "weakref.finalize._registry": weakref.finalize,
        "Thread._target": threading.Thread(name="never started"),
        "Formatter._fmt": logging.Formatter(),
    }
    if missing := [name for name, owner in owners.items() if not hasattr(owner, name.rpartition(".")[2])]:
        raise UsageError(
            f"Python {platform.python_version()} has no {', '.join(missing)}, which this release needs."
            " Use an earlier Python, or a later release."
        )


check_names()

# The C base class of all files. It is much quicker to test for than `io.IOBase`, which is an abstract class.
FILE_BASE = io.IOBase.__mro__[1]


def join_threads() -> None:
    """Shuts down executors, and waits for threads that are not daemons.

    Python does this at its exit, but a forked actor ends with `os._exit`, and needs a time limit on each step.
    """
    vars(threading)["_shutdown"]()


def run_atexit_functions() -> None:
    """Runs the `atexit` functions, which `os._exit` would skip."""
    atexit._run_exitfuncs()


def start_keeping_atexit_functions(process: Any) -> None:
    """Starts a `multiprocess.Process`, and keeps it from clearing the app's `atexit` functions on newer Pythons."""
    clear = atexit._clear

    def skip_once() -> None:
        atexit._clear = clear

    atexit._clear = skip_once
    try:
        process.start()
    finally:
        atexit._clear = clear


def close_sentinel_pipes(process: Any) -> None:
    """Closes a `multiprocess.Process`'s pipes, which later actors would otherwise inherit.

    The public `Process.close` refuses while the process runs.
    """
    process._popen.close()


def skip_finalizers_at_exit() -> None:
    """Keeps an exiting actor from deleting what the import made for all actors, such as a `TemporaryDirectory`."""
    for finalizer in list(vars(weakref.finalize)["_registry"]):
        finalizer.atexit = False


def module_of(thread: threading.Thread) -> str:
    """The name of the module whose code a thread runs. It identifies the same thread in a forked child."""
    target = vars(thread).get("_target")  # a thread deletes it as it ends
    return str(getattr(target or thread, "__module__", "unknown"))


def current_frames() -> dict[int, FrameType]:
    """Each thread's innermost frame, by the thread's id. There is no other way to see where another thread is."""
    return sys._current_frames()


def format_of(formatter: logging.Formatter) -> str:
    """A formatter's format string, for which `logging` has no public attribute."""
    return formatter._fmt or ""


def replace_stream_handler_emit(emit: Callable[["logging.StreamHandler[Any]", logging.LogRecord], None]) -> None:
    """Replaces `StreamHandler.emit`, to capture every console handler, even one that the app makes later.

    A handler of our own would see what the app's filters hide, and would make a later `basicConfig` do nothing.
    """
    logging.StreamHandler.emit = emit  # type: ignore[method-assign,assignment]


@contextlib.contextmanager
def before_each_bytecode_check(function: Callable[[str], None]) -> Iterator[None]:
    """Inside the block, calls the function with each source file's path before Python checks its cached bytecode.

    An import hook would not do: it would have to find modules itself, among whatever hooks the app installs.
    """
    loader: Any = importlib.machinery.SourceFileLoader
    path_stats = loader.path_stats

    def preceded(self: object, path: str) -> object:
        function(path)
        return path_stats(self, path)

    loader.path_stats = preceded
    try:
        yield
    finally:
        loader.path_stats = path_stats
