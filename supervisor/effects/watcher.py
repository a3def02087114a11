"""Notices when the app's source files are saved, for `--reload`."""

from collections.abc import Iterable
from pathlib import Path


def _stamp(file: str) -> tuple[int, int] | None:
    try:
        found = Path(file).stat()
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size


class Watcher:
    def __init__(self) -> None:
        self._stamps: dict[str, tuple[int, int] | None] = {}

    def add(self, files: Iterable[str]) -> None:
        for file in files:
            if file not in self._stamps:
                self._stamps[file] = _stamp(file)

    def has_changed(self) -> bool:
        before, self._stamps = self._stamps, {file: _stamp(file) for file in self._stamps}
        return before != self._stamps
