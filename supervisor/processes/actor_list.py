"""The actor list: a file in the state folder that names a supervisor's actors.

If that supervisor is killed, a later one reads the file to learn which actors are dead (loop rule 12 in
docs/explanation/protocol.md).
"""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import msgspec

from actors import linux
from supervisor import locks


class _List(msgspec.Struct):
    version: Literal[1]
    # Identifies the original file. A copy, as on a cloned disk, is ignored, since its actors may still be alive.
    place: str
    actors: list[str]


def _place(descriptor: int) -> str:
    """Identifies one file on one boot of one machine."""
    found = os.fstat(descriptor)
    return f"{linux.boot_id()} {found.st_dev} {found.st_ino}"


class ActorList:
    """The file that lists this supervisor's actors.

    The supervisor and its children share a lock on the file. So if another process can take the lock, all are dead.
    """

    def __init__(self, folder: Path, supervisor: str) -> None:
        self._folder = folder
        self._path = folder / f"{supervisor}.json"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._path.with_suffix(".new")
        self.descriptor = locks.open_lock(draft)
        locks.try_lock(self.descriptor)
        draft.rename(self._path)
        self._place = _place(self.descriptor)
        self._is_empty = True

    def write(self, actors: Collection[str]) -> None:
        self._is_empty = not actors
        text = msgspec.json.encode(_List(1, self._place, list(actors)))
        # If the write fails, a later supervisor just waits for the actors' leases to expire.
        with contextlib.suppress(OSError):
            os.pwrite(self.descriptor, text, 0)
            os.ftruncate(self.descriptor, len(text))

    def take_orphans(self) -> list[str]:
        """Returns the ids of the actors whose supervisors were killed, and deletes those supervisors' lists."""
        found = []
        names: list[str] = []
        with contextlib.suppress(OSError):
            names = os.listdir(self._folder)  # noqa: PTH208, since it is called every second and pathlib is slow
        for path in [self._folder / name for name in names if name.endswith(".json") and name != self._path.name]:
            with contextlib.suppress(OSError, msgspec.DecodeError, ValueError, RecursionError), path.open("rb") as file:
                if not locks.try_lock(file.fileno()):
                    continue
                path.unlink()
                listed = msgspec.json.decode(file.read(2**20), type=_List)
                if listed.place == _place(file.fileno()):
                    found += listed.actors
        return found

    def close(self) -> None:
        if self._is_empty:
            with contextlib.suppress(OSError):
                self._path.unlink()
