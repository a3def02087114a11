"""A SQLite store's file, which someone may delete or replace while we have it open."""

import contextlib
import fcntl
import os
from pathlib import Path


def make_if_missing(path: str) -> None:
    """It first removes the log of a file that has been deleted, which SQLite would take for the new file's."""
    file = Path(os.path.realpath(path))
    if file.exists():
        return
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # or we could remove the log of a file that another process has just made
        if not file.exists():
            for ending in ("-wal", "-shm"):
                Path(f"{file}{ending}").unlink(missing_ok=True)
            with contextlib.suppress(FileExistsError):
                file.touch(0o600, exist_ok=False)
    finally:
        os.close(folder)


class OpenFile:
    """SQLite goes on writing to a file that has been deleted, and all of that is lost."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._inode = self._path.stat().st_ino

    def check(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self._path.stat().st_ino == self._inode:
                return
        raise FileNotFoundError("its file has been deleted or replaced")
