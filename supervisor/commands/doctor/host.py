"""Checks of the framework's set-up, the store, the file limit and the state folder."""

import os
import resource
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

from actors import App
from actors.protocol.specs import AppSpec
from actors.settings import state_folder
from actors.store.database import is_postgres, label
from actors.store.examine import examine
from supervisor.admin.access import Access
from supervisor.commands.doctor import engine, store
from supervisor.commands.doctor.findings import Finding, compare_clock, guarded
from supervisor.processes.host_limits import descriptors_needed
from supervisor.text import size

_LEAST_ROOM = 100 * 2**20
_FORGETFUL = ("tmpfs", "ramfs", "overlay")


def check(app: App, spec: AppSpec) -> Iterator[Finding]:
    yield from (Finding("framework", "warning", text) for text in app.warnings)
    yield from guarded("store", _store(app, spec))
    yield _file_limit(spec)
    yield from guarded("state folder", _state_folder())


def _store(app: App, spec: AppSpec) -> Iterator[Finding]:
    # A configured store is checked even if no job needs it, since senders may use its outbox.
    if not any(job.keyed for job in spec.jobs) and app.settings.named_store is None:
        yield Finding("store", "ok", "No job needs one.")
        return
    location = app.settings.store()
    with Access(app) as access:
        access.check_same_store()
    if app.settings.named_store is None and not state_folder().exists():
        yield Finding("store", "ok", f"A supervisor will make {location}.")
        return
    found = examine(location)
    tables = "has its tables" if found.has_tables else "lets us make its tables"
    yield Finding("store", "ok", f"{found.version} at {label(location)} {tables}.")
    yield from store.check(app.name, location)
    if is_postgres(location):
        yield compare_clock("the store's", found.clock_ahead, 1)
        yield from engine.check(app, location)
    elif app.settings.broker is not None:
        yield Finding("store", "warning", "A SQLite file serves one host. For more, give all a postgresql:// URL.")


def _file_limit(spec: AppSpec) -> Finding:
    needed = descriptors_needed(spec.jobs)
    (_, limit) = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY or limit >= needed:
        return Finding(
            "file limit", "ok", f"A supervisor needs up to {needed:,} open files, and this shell allows that."
        )
    return Finding(
        "file limit",
        "problem",
        f"A supervisor needs up to {needed:,} open files, and this shell's hard limit is {limit:,}. Raise it (`ulimit"
        " -n`, LimitNOFILE= in systemd, --ulimit nofile in Docker), or let jobs share actors with group=.",
    )


def _state_folder() -> Iterator[Finding]:
    folder = state_folder()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        # Root may own these, if a supervisor was once run as root.
        for path in (nearest, folder / "apps", folder / "actors"):
            if os.path.lexists(path):
                tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        advice = "Give it to the supervisor's user, or name another with --state-dir."
        yield Finding("state folder", "problem", f"Cannot write in {path}: {error.strerror}. {advice}")
        return
    if (free := shutil.disk_usage(nearest).free) < _LEAST_ROOM:
        yield Finding("state folder", "warning", f"{folder} has only {size(free)} free. Make room.")
    elif (kind := _file_system(nearest.resolve())) in _FORGETFUL:
        text = f"{folder} is on {kind}, so it ends with the container or at a reboot. It is the second copy of loops'"
        yield Finding("state folder", "warning", f"{text} records: name a lasting folder with --state-dir.")
    else:
        yield Finding("state folder", "ok", f"{folder} can be {'written' if nearest == folder else 'made'}.")


def _file_system(path: Path) -> str:
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((mounts[each] for each in (path, *path.parents) if each in mounts), "")
