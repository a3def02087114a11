"""`cursor`: shows or moves a spare line's place in the user's table."""

import contextlib
from argparse import Namespace
from typing import Any

import msgspec

from actors import App, SpareLine
from actors.errors import BrokerUnavailable, UsageError
from actors.store.database import label
from actors.store.store import Store, StoredCursor
from supervisor.commands.common import answer, job_of_kind, load
from supervisor.commands.fleet import Fleet
from supervisor.config import check_settings


def cursor(arguments: Namespace) -> int:
    app, spec = load(arguments)
    line = app.jobs[job_of_kind(arguments.job, spec, "spare line").name]
    assert isinstance(line, SpareLine)
    check_settings(spec, [line.spec()])
    location = app.settings.store()
    store, where, start = Store(location, app.name), label(location), line.write_position(line.start)
    _check_that_hosts_share(app, store, where)
    before = now = store.cursor(line.name) or StoredCursor(start, start, 0, 0)
    if arguments.position is not None:
        position = line.write_position(_position(line, arguments.position.strip()))
        while not store.move_cursor(line.name, now := StoredCursor(position, position, 0, before.revision)):
            before = store.cursor(line.name) or before
        text = f"{line.name} has moved from {before.position} to {now.position}. Kept keys do not run again."
    else:
        text = f"{line.name} has read up to {now.position}. Its second pass looks again after {now.trail}."
    answer(
        arguments,
        {"job": line.name, "position": msgspec.Raw(now.position), "trail": msgspec.Raw(now.trail)},
        f"{text} (In {where}.)",
    )
    return 0


def _check_that_hosts_share(app: App, store: Store, where: str) -> None:
    with contextlib.suppress(BrokerUnavailable):  # a spare line needs no broker, and so neither does this command
        for report in Fleet(app).ask():
            if report.store and report.store[1] != store.identity():
                raise UsageError(
                    f"The supervisor on {report.host} does not use the store {where}. Give its --store or STORE_URL."
                )


def _position(line: SpareLine[Any, Any], text: str) -> object:
    """As JSON, or as text without its quotes."""
    for spelling in (text, msgspec.json.encode(text).decode()):
        try:
            position = line.read_position(spelling)
            position < line.start  # noqa: B015 (a time with no zone cannot be compared with one that has)
        except (UsageError, TypeError):
            continue
        return position
    raise UsageError(
        f"{text!r:.60} is not a position of {line.name}. Write it like its start: {line.write_position(line.start)}"
    )
