"""The files through which supervisors, the keeper and producers meet, and the ways to lock and write them."""

import fcntl
import os
from pathlib import Path

URL = "url"
USERS_LOCK = "users.lock"  # shared by every supervisor
KEEPER_LOCK = "keeper.lock"  # held by the keeper and its node, so it is free only when both have gone
CAUSE = "cause"  # why the node is gone, unless it was stopped on purpose


def private(path: str, flags: int) -> int:
    """An opener that creates files for this user only."""
    return os.open(path, flags, 0o600)


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, so that a reader never sees half of it."""
    draft = path.with_name(f"{path.name}.new")
    with open(draft, "w", encoding="utf-8", opener=private) as file:
        file.write(text)
    draft.replace(path)


def read(path: Path) -> str:
    """A file's text, or nothing if it is missing."""
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except FileNotFoundError:
        return ""


def open_lock(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_held(descriptor: int) -> bool:
    """Whether another process holds this lock."""
    if not try_lock(descriptor):
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def is_at(descriptor: int, path: Path) -> bool:
    """False once the file was deleted, after which its lock guards nothing."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError:
        return False
