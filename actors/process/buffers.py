"""Writes out what a process has buffered, which `os._exit` would drop and a fork would duplicate.

Python keeps no list of open files, so they are found among the objects that the garbage collector tracks.
"""

import contextlib
import ctypes
import gc
import io
import logging
import sys
import weakref
from typing import Any

from actors.process.python_private import FILE_BASE

# Weak references to the files opened by the app's import. They are listed before the fork, since `gc.freeze` hides them
# from an actor.
_from_the_import: list[weakref.ref[Any]] = []


def flush_before_forking() -> None:
    """Flushes what the app's import has buffered. Otherwise every forked actor would write it again."""
    for handler in _instances_of(logging.Handler):
        with contextlib.suppress(Exception):
            handler.flush()
    flush_files()
    _from_the_import[:] = map(weakref.ref, _own_files())


def flush_files() -> None:
    for file in [*_own_files(), *(reference() for reference in _from_the_import), sys.stdout, sys.stderr]:
        if _is_writable(file):
            _call(file, "flush")
    ctypes.CDLL(None).fflush(None)  # the files of C extensions


def close_files() -> None:
    """Closes the files that this actor opened, since a compressed file is complete only once closed.

    Files that the import opened are shared with other actors, so they are only flushed.
    """
    flush_files()
    for file in _own_files():
        if _is_writable(file) and not _is_standard_stream(file):
            _call(file, "close")


def _own_files() -> list[Any]:
    """The files that are open for writing, with each wrapper before the file that it writes to."""
    files = [file for file in _instances_of(FILE_BASE) if _is_writable(file)]
    depths: dict[type, int] = {io.TextIOWrapper: 0, io.BufferedWriter: 2, io.BufferedRandom: 2, io.FileIO: 3}
    return sorted(files, key=lambda file: depths.get(type(file), 1))


def _instances_of(kind: type) -> list[Any]:
    # `isinstance` would make a lazy object, such as Django's settings, load itself.
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


def _is_writable(file: Any) -> bool:
    try:
        return bool(not file.closed and file.writable())
    except Exception:
        return False


def _is_standard_stream(file: Any) -> bool:
    try:
        return file.fileno() in (1, 2)
    except Exception:
        return False


def _call(file: Any, method: str) -> None:
    try:
        getattr(file, method)()
    except OSError as error:
        logging.getLogger("perennial").error("cannot write the rest of %s: %s", getattr(file, "name", "a file"), error)
    except Exception:
        pass  # another thread has closed it, or it is a wrapper around a closed file
