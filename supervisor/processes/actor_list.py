"""The list of a supervisor's actors in the state folder, by which a later one knows that they are dead (rule 12)."""

import contextlib
import fcntl
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from actors.process import linux


class _List(msgspec.Struct):
    version: Literal[1]
    place: str  # a copy of the folder, or of the whole disk, must not declare the original's actors dead
    actors: list[str]


def _place(descriptor: int) -> str:
    found = os.fstat(descriptor)
    return f"{linux.boot_id()} {found.st_dev} {found.st_ino}"


class ActorList:
    """The supervisor and all its children inherit a lock on its list, so a free lock means that none of them lives."""

    def __init__(self, folder: Path, supervisor: str) -> None:
        self._folder, self._path = folder, folder / f"{supervisor}.json"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._path.with_suffix(".new")
        self.descriptor = os.open(draft, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(self.descriptor, fcntl.LOCK_EX)
        draft.rename(self._path)
        self._place, self._actors = _place(self.descriptor), list[str]()

    def write(self, actors: Iterable[str]) -> None:
        self._actors = list(actors)
        text = msgspec.json.encode(_List(1, self._place, self._actors))
        with contextlib.suppress(OSError):  # without the list, a successor waits out a lease
            os.pwrite(self.descriptor, text, 0)
            os.ftruncate(self.descriptor, len(text))

    def orphans(self) -> list[str]:
        """The actors of supervisors that were killed. Each is given once."""
        found = []
        for path in self._folder.glob("*.json"):
            with contextlib.suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
                listed = msgspec.json.decode(file.read(2**20), type=_List)
                if listed.place == _place(file.fileno()):
                    found += listed.actors
        return found

    def close(self) -> None:
        if not self._actors:
            with contextlib.suppress(OSError):
                self._path.unlink()
