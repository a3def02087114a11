"""With a SQLite store, which serves only one host, each actor shows by a file lock that it is alive.

A user's long transaction holds SQLite's only write lock, so no lease can be renewed meanwhile. Each actor therefore
locks one byte of a file beside the store. Its rows are not freed until the kernel has released that lock.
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
    """Takes the actor's file lock until the process ends, and returns whether it could. Children do not inherit it."""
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
    """Which of these actors hold their lock. Never call this in an actor: closing the file would free its own lock."""
    found = set[str]()
    with contextlib.suppress(OSError), _path(location).open("rb") as file:
        for owner in owners:
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, _byte(owner))
            except (BlockingIOError, PermissionError):
                found.add(owner)
    return found
