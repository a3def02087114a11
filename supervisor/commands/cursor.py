"""`cursor`: shows or moves a spare line's place in the user's table."""

import contextlib
from argparse import Namespace
from typing import Any

import msgspec

from actors import App, SpareLine
from actors.errors import UsageError
from actors.spare_line.passes import StoredCursor, move_cursor, stored_cursor
from actors.store.database import Database, label
from actors.store.migrations import has_current_tables
from actors.store.store import Store
from supervisor.admin.access import Access
from supervisor.admin.filters import job_of_kind
from supervisor.commands.output import answer
from supervisor.commands.running_app import load
from supervisor.config import check_settings


def cursor(arguments: Namespace) -> int:
    app, spec = load(arguments)
    job = app.jobs[job_of_kind(arguments.job, spec, "spare line").name]
    assert isinstance(job, SpareLine)
    check_settings(spec, [job.spec()])
    location = app.settings.store()
    with contextlib.closing(Database(location, app.name)) as as_it_is:
        has_current_tables(as_it_is)  # called only to raise if the store needs an upgrade. `Store` makes a missing one
    store = Store(location, app.name)
    where = label(location)
    start = job.write_position(job.start)
    _check_that_hosts_share(app, store, where)
    before = now = stored_cursor(store, job.name) or StoredCursor(start, start, 0, 0)
    if arguments.position is not None:
        position = job.write_position(_position(job, arguments.position.strip()))
        while True:  # the move fails if an actor has moved the cursor since we read it
            now = StoredCursor(position, position, 0, before.revision)
            if move_cursor(store, job.name, now):
                break
            before = stored_cursor(store, job.name) or before
        text = f"{job.name} has moved from {before.position} to {now.position}. Kept keys do not run again."
    else:
        text = f"{job.name} has read up to {now.position}. Its second pass looks again after {now.trail}."
    answer(
        arguments,
        {"job": job.name, "position": msgspec.Raw(now.position), "trail": msgspec.Raw(now.trail)},
        f"{text} (In {where}.)",
    )
    return 0


def _check_that_hosts_share(app: App, store: Store, where: str) -> None:
    with Access(app) as access:
        for report in access.fleet.recent().reports:  # there are none if the broker is down
            if report.store and report.store[1] != store.identity():
                raise UsageError(
                    f"The supervisor on {report.host} does not use the store {where}. Give its --store or STORE_URL."
                )


def _position(job: SpareLine[Any, Any], text: str) -> object:
    """Reads a position that is written as JSON, or as a JSON string without its quotes."""
    for spelling in (text, msgspec.json.encode(text).decode()):
        try:
            position = job.read_position(spelling)
            position < job.start  # noqa: B015 (a time with no zone cannot be compared with one that has)
        except (UsageError, TypeError):
            continue
        return position
    raise UsageError(
        f"{text!r:.60} is not a position of {job.name}. Write it like its start: {job.write_position(job.start)}"
    )
