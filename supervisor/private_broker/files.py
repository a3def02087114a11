"""The files through which supervisors, the keeper and producers meet, and the ways to read and write them."""

import os
from pathlib import Path

URL = "url"
USERS_LOCK = "users.lock"  # shared by every supervisor
KEEPER_LOCK = "keeper.lock"  # held by the keeper and its node, so it is free only when both have gone
CAUSE = "cause"  # why the node is gone, unless it was stopped on purpose
DATA_VERSION = "data/version"  # the RabbitMQ that last booted with this data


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
