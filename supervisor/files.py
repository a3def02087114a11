"""Writes the files in the state folder."""

import os
from pathlib import Path


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open`, which creates files that only this user can read."""
    return os.open(path, flags, 0o600)


def replace_file(path: Path, data: bytes, *, private: bool = False, sync: bool = False) -> None:
    """Replaces the file atomically, so that it is never seen half written, even after a crash.

    With `sync`, the data is flushed to disk first, so the file also survives a power cut.
    """
    draft = path.with_name(f"{path.name}.{os.getpid()}.new")
    try:
        with open(draft, "wb", opener=open_private if private else None) as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
