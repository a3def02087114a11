"""File locks. The kernel releases a lock when its last holder dies, so a free lock proves that no holder is left."""

import fcntl
import os
from pathlib import Path

import tenacity


def open_lock(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lock_within(descriptor: int, seconds: float) -> bool:
    again = tenacity.retry_if_result(lambda locked: not locked)
    stop = tenacity.stop_after_delay(seconds)
    wait = tenacity.wait_fixed(0.01)
    return tenacity.Retrying(retry=again, stop=stop, wait=wait, retry_error_callback=lambda _: False)(
        try_lock, descriptor
    )


def share(descriptor: int) -> None:
    """Takes a shared lock. This blocks, so use it only where nobody holds the exclusive lock for more than a moment."""
    fcntl.flock(descriptor, fcntl.LOCK_SH)


def unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)


def is_held(descriptor: int) -> bool:
    """Whether another process holds this lock."""
    if not try_lock(descriptor):
        return True
    unlock(descriptor)
    return False


def is_at(descriptor: int, path: Path) -> bool:
    """Whether the open file is still the one at `path`. Once it has been deleted, its lock guards nothing."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError:
        return False
