"""The file in which a supervisor leaves its app's jobs, for commands that do not import the app. It has no password."""

import contextlib
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

import msgspec

from actors.errors import UsageError
from actors.protocol.specs import AppSpec, JobSpec
from actors.settings import Settings
from actors.store.database import label
from supervisor.files import replace_file


class AppFile(msgspec.Struct):
    jobs: list[JobSpec]
    has_named_broker: bool
    store: str  # a SQLite file, a PostgreSQL URL without its login, or nothing
    version: Literal[1] = 1


def _folder(settings: Settings) -> Path:
    return settings.state_folder() / "jobs"


def _path(app: str, settings: Settings) -> Path:
    return _folder(settings) / f"{quote(app, safe='')}.json"


def save(app: AppSpec) -> None:
    """Writes the app's file. Errors are ignored, since the state file is in the same state folder and reports them."""
    settings = Settings.of(app)
    store = ""
    with contextlib.suppress(UsageError):
        store = label(settings.store())
    content = AppFile(app.jobs, has_named_broker=settings.broker is not None, store=store)
    with contextlib.suppress(OSError):
        _folder(settings).mkdir(mode=0o700, exist_ok=True)
        replace_file(_path(app.name, settings), msgspec.json.encode(content))


def read(app: str, settings: Settings) -> AppFile | None:
    try:
        return msgspec.json.decode(_path(app, settings).read_bytes(), type=AppFile)
    except (OSError, msgspec.DecodeError):
        return None


def names(settings: Settings) -> list[str]:
    """The names of the apps that have run with this state folder."""
    with contextlib.suppress(OSError):
        return sorted(unquote(path.stem) for path in _folder(settings).glob("*.json"))
    return []
