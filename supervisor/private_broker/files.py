"""The files in the private broker's folder, by which supervisors, the keeper and producers find each other."""

from pathlib import Path

from supervisor.files import replace_file

URL = "url"
USERS_LOCK = "users.lock"  # shared by every supervisor
KEEPER_LOCK = "keeper.lock"  # held by the keeper and its node, so it is free only when both have gone
CAUSE = "cause"  # why the node is gone, unless it was stopped on purpose
DATA_VERSION = "data/version"  # the RabbitMQ that last booted with this data


def write_private(path: Path, text: str) -> None:
    replace_file(path, text.encode(), private=True)


def read(path: Path) -> str:
    """A file's text, or nothing if it is missing."""
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except FileNotFoundError:
        return ""
