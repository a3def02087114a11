"""Shows by a file lock that an actor is alive, beside a SQLite store, which serves only one host.

A user's long transaction holds SQLite's one lock for writing, so no lease can be renewed meanwhile. An actor that
holds its byte of this file loses nothing by that: its rows are not freed until the kernel has freed the lock.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterable
from pathlib import Path

from actors.messages.envelope import digest


def _path(location: str) -> Path:
    return Path(f"{os.path.realpath(location)}-holders")


def _byte(owner: str) -> int:
    return digest(owner) % 2**62


def show(location: str, owner: str) -> bool:
    """Takes the lock for the rest of this process's life, and says whether it could. No child inherits it."""
    try:
        descriptor = os.open(_path(location), os.O_RDWR | os.O_CREAT, Path(location).stat().st_mode & 0o666)
    except OSError:
        return False
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _byte(owner))
    except OSError:
        os.close(descriptor)
        return False
    return True


def present(location: str, owners: Iterable[str]) -> set[str]:
    """Those that hold their lock. Never call it in an actor, which would lose its own by closing the file."""
    found = set[str]()
    with contextlib.suppress(OSError), _path(location).open("rb") as file:
        for owner in owners:
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, _byte(owner))
            except (BlockingIOError, PermissionError):
                found.add(owner)
    return found
