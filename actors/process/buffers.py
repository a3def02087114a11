"""Writes out what a process has buffered, which `os._exit` would drop and a fork would duplicate."""

import contextlib
import ctypes
import gc
import io
import logging
import sys
import weakref
from typing import Any

_FILE = io.IOBase.__mro__[1]  # the real base class of files, which is much quicker to test for than the abstract one
_from_the_import: list[weakref.ref[Any]] = []  # noted in the template, since `gc.freeze` hides them from an actor


def flush_before_forking() -> None:
    """Has the template write what the import buffered, or every actor would write it again."""
    for reference in list(vars(logging)["_handlerList"]):
        with contextlib.suppress(Exception):
            reference().flush()
    flush_files()
    _from_the_import[:] = map(weakref.ref, _own_files())


def flush_files() -> None:
    for file in [*_own_files(), *(reference() for reference in _from_the_import), sys.stdout, sys.stderr]:
        if _is_writable(file):
            _call(file, "flush")
    ctypes.CDLL(None).fflush(None)  # the files of C extensions


def close_files() -> None:
    """Closes the files that this actor opened, since a compressed one is whole only then. Shared ones stay open."""
    flush_files()
    for file in _own_files():
        if _is_writable(file) and not _is_standard_stream(file):
            _call(file, "close")


def _own_files() -> list[Any]:
    """Those open for writing, with each wrapper before the file that it writes to."""
    # Not `isinstance`, which would make a lazy object, such as Django's settings, load itself.
    files = [each for each in gc.get_objects() if issubclass(type(each), _FILE) and _is_writable(each)]
    depths: dict[type, int] = {io.TextIOWrapper: 0, io.BufferedWriter: 2, io.BufferedRandom: 2, io.FileIO: 3}
    return sorted(files, key=lambda file: depths.get(type(file), 1))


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
