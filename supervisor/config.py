"""What a supervisor was started with."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from actors.errors import UsageError, did_you_mean
from actors.protocol.specs import AppSpec, JobSpec
from actors.settings import Settings
from actors.store import database


class Config(Struct, frozen=True):
    target: str
    folder: Path
    grace: float
    only: list[str] | None
    reload: bool
    metrics: tuple[str, int] | None
    web: tuple[str, int] | None
    is_web_read_only: bool
    live_view: bool
    max_actors: int | None
    store_connections: int


def address(text: str, flag: str) -> tuple[str, int]:
    """Reads `[HOST:]PORT`. The default host is loopback."""
    found = re.fullmatch(r"(?:\[?([\w.:-]*?)\]?:)?([0-9]{1,5})", text.strip())
    if not found or not 0 < int(found[2]) < 65536:
        raise UsageError(f"{flag} {text!r:.60} is not a port. Give PORT or HOST:PORT, such as 9187 or 0.0.0.0:9187.")
    return found[1] or "127.0.0.1", int(found[2])


def max_actors(flag: str | None) -> int | None:
    name, text = ("MAX_ACTORS", os.environ.get("MAX_ACTORS")) if flag is None else ("--max-actors", flag)
    if text is not None and not re.fullmatch(r"0*[1-9][0-9]{0,6}", text.strip()):
        raise UsageError(f"{name} is {text!r:.60}. Give the most actors that this host may have, such as 32.")
    return None if text is None else int(text)


def store_connections(flag: str | None) -> int:
    name = "STORE_CONNECTIONS" if flag is None else "--store-connections"
    text = os.environ.get(name, "20") if flag is None else flag
    if not re.fullmatch(r"[0-9]{1,5}", text.strip()) or int(text) < 2:
        raise UsageError(
            f"{name} is {text!r:.60}. Give the most connections that this host may have to PostgreSQL, such as 20."
            " It needs at least 2: one for the supervisor, and one for its actors to share."
        )
    return int(text)


def working_folder() -> Path:
    """The current folder as the user named it, so that a `current` symlink in it is followed anew at each reload."""
    named = Path(os.environ.get("PWD", "."))
    return named if named.is_absolute() and named.is_dir() and named.samefile(".") else Path.cwd()


def find_job(name: str, app: AppSpec, besides: Iterable[str] = ()) -> JobSpec:
    """Finds a job by its name. Letter case and `-` for `_` are ignored, if only one job then matches.

    If none matches, the error suggests a similar name from the app's jobs and from `besides`.
    """

    def plain(text: str) -> str:
        return text.strip().casefold().replace("-", "_")

    for same in (str.strip, plain):
        if len(found := [job for job in app.jobs if same(job.name) == same(name)]) == 1:
            return found[0]
    hint = did_you_mean(name, [*(job.name for job in app.jobs), *besides])
    raise UsageError(f"{app.name} has no job {name!r:.60}. {hint}")


def chosen_by_only(names: Iterable[str], app: AppSpec) -> list[str]:
    """Reads `--only`. A job gives its name. A group gives its pool's, which also covers the jobs that a reload adds."""
    jobs = {job.name for job in app.jobs}
    groups = {job.pool.removeprefix("group "): job.pool for job in app.jobs if job.pool != job.name}
    pools = {pool: pool for pool in groups.values()} | {name: pool for name, pool in groups.items() if name not in jobs}
    return [pools.get(name.strip()) or find_job(name, app, groups).name for name in names]


def check_settings(app: AppSpec, jobs: list[JobSpec]) -> None:
    """Refuses settings that can never work, without connecting."""
    settings = Settings.of(app)
    if settings.broker is not None:
        settings.addresses()
    if any(job.keyed for job in jobs) and (settings.broker is not None or settings.named_store is not None):
        database.check(settings.store())
    elif any(job.keyed for job in jobs):
        from actors.store import sqlite  # optional: some builds of Python have no sqlite3

        sqlite.check_version()


def location_of(app: AppSpec) -> str | None:
    """The URL or path of the app's store. None if it has no store that could work, or none yet."""
    try:
        location = Settings.of(app).store()
        database.check(location)
    except UsageError:
        return None
    # Ignore the default SQLite file if it does not exist and no job needs it, since opening it would create it.
    is_named = Settings.of(app).named_store is not None
    is_used = is_named or Path(location).exists() or any(job.keyed for job in app.jobs)
    return location if is_used else None
