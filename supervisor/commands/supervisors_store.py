"""Checks that a command has been given the store that the app's supervisors use."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from actors import App
from actors.errors import BrokerUnavailable, PerennialError, UsageError
from actors.protocol.fleet_messages import HostReport, LetterStore
from actors.store.database import Database, is_postgres, label
from actors.store.migrations import version_of
from supervisor.commands.common import connect_to
from supervisor.commands.fleet import Fleet


class OtherStore(PerennialError):
    """Supervisors have answered, and none uses the store that the settings lead to."""


def ask(app: App) -> list[LetterStore]:
    return [report.letter_store for report in _reports(app) if report.letter_store]


def working_on(app: App, id: str) -> list[tuple[str, str]]:
    """The hosts that use a store with this id and have no trouble with it, each with its name for that store."""
    return [
        (report.host, store.label)
        for report in _reports(app)
        if (store := report.letter_store) and store.id == id and not report.warnings
    ]


def _reports(app: App) -> list[HostReport]:
    """Empty with no broker. It has a connection of its own, since an alarm blocks one that publishes."""
    with contextlib.suppress(BrokerUnavailable, UsageError), connect_to(*app.settings.addresses()) as connection:
        if connection.has_exchange(app.topology.heartbeats.exchange):  # asking would make it
            return Fleet(app, connection).ask()
    return []


def check(app: App, theirs: Sequence[LetterStore] | None = None) -> None:
    """Raises `OtherStore`. It makes no file and no table. `theirs` saves asking again."""
    if not (theirs := ask(app) if theirs is None else theirs):
        return
    try:
        location = app.settings.store()
    except UsageError:
        if app.settings.named_store is not None:
            raise
        but = ""
    else:
        ours = _id_of(location)
        if any(store.id in ("", ours) for store in theirs):  # one that has not reached its store may have ours
            return
        is_namesake = label(location) == theirs[0].label
        but = ", and here that name leads to another" if is_namesake else f", and not {label(location)}"
    raise OtherStore(f"The supervisors use the store {theirs[0].label}{but}. Give their --store or STORE_URL.")


def _id_of(location: str) -> str:
    if not (is_postgres(location) or Path(location).exists()):
        return ""
    with contextlib.closing(Database(location, "")) as db:
        return db.play(version_of(db.dialect, location))[1]
