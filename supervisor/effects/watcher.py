"""Notices when the app's source files are saved, for `--reload`."""

from collections.abc import Sequence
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
        self._folders: set[str] = set()

    def add(self, files: Sequence[str], *, failed: bool) -> None:
        """Code that has failed may lack a module, so until it loads, a new file beside it counts too."""
        folders = {str(Path(file).parent) for file in files} if failed else set()
        for folder in self._folders - folders:
            del self._stamps[folder]
        self._folders = folders
        for file in [*files, *folders]:
            if file not in self._stamps:
                self._stamps[file] = _stamp(file)

    def has_changed(self) -> bool:
        before, self._stamps = self._stamps, {file: _stamp(file) for file in self._stamps}
        return before != self._stamps
