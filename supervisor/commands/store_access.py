"""How commands open the store, and check that it is the one that the app's supervisors use."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from actors import App
from actors.broker.notifying import send_wake_up
from actors.errors import BrokerUnavailable, PerennialError, UsageError
from actors.protocol.actor_messages import UPKEEP
from actors.protocol.fleet_messages import HostReport, LetterStore
from actors.protocol.specs import AppSpec
from actors.store import tables
from actors.store.database import Database, check, is_postgres, label
from actors.store.migrations import format_and_id, has_current_tables
from supervisor.commands.broker import connect, connect_to
from supervisor.commands.fleet import Fleet
from supervisor.config import find_job
from supervisor.fleet import app_file


class NoStore(PerennialError):
    """The settings lead to no store that has ever had tracked runs."""


def open_store(app: App) -> Database:
    """Opens the app's store. It raises if running supervisors report that they use a different one."""
    check_same_store(app)
    return _open(app)


def _open(app: App) -> Database:
    """Opens the store that the settings name, or raises `NoStore`.

    It creates and upgrades nothing, since supervisors of an earlier release may be using the store.
    """
    if app.settings.named_store is None and (saved := app_file.read(app.name)) and is_postgres(saved.store):
        raise NoStore(f"The supervisors use the store {saved.store}. Give its whole URL with --store or STORE_URL.")
    try:
        location = app.settings.store()
    except UsageError:
        if app.settings.named_store is not None:
            raise
        raise NoStore("No store is named. Give the supervisors' --store or STORE_URL.") from None
    check(location)
    db = Database(location, app.name)
    if not has_current_tables(db):
        db.close()
        raise NoStore(
            f"{label(location)} has never held a tracked run. If the supervisors use another store, give their --store"
            " or STORE_URL."
        )
    return db


def find_store(app: App) -> Database | None:
    """Opens the app's store, or returns None if it has none.

    It raises if the settings lead to no store, but this host's supervisors have used one somewhere else.
    """
    try:
        return _open(app)
    except NoStore:
        saved = app_file.read(app.name)
        ours = ""
        with contextlib.suppress(UsageError):
            ours = label(app.settings.store())
        if saved and saved.store not in ("", ours):
            raise NoStore(f"The supervisors use the store {saved.store}. Give their --store or STORE_URL.") from None
        return None


def stored_job(name: str, app: AppSpec, db: Database, has_rows: Callable[[str], bool]) -> str:
    """Resolves a job's name. It also takes a job that has been removed or is no longer tracked, if that has rows."""
    if name.strip().isprintable() and has_rows(name.strip()):
        return name.strip()

    def jobs_in_store() -> Iterator[str]:  # a generator, so that the query runs only to suggest a name
        yield from (job for (job,) in db.execute(tables.listings.JOBS_WITH_WORK))

    job = find_job(name, app, jobs_in_store())
    if not job.is_tracked and not has_rows(job.name):
        raise UsageError(f"{job.name} is not a tracked task, so the store has nothing of it.")
    return job.name


def wake(app: App, jobs: Iterable[str]) -> None:
    """Tells the supervisors that these jobs have work. If the broker is down, their poll finds it."""
    with contextlib.suppress(BrokerUnavailable):
        send_wake_up(connect(app), app.topology, {UPKEEP, *jobs}, timeout=0.5)


class OtherStore(PerennialError):
    """Supervisors have answered, and none uses the store that the settings lead to."""


def supervisors_stores(app: App) -> list[LetterStore]:
    return [report.letter_store for report in _reports(app) if report.letter_store]


def hosts_working_on(app: App, id: str) -> list[tuple[str, str]]:
    """The hosts that are working on a store with this id, each with its name for that store."""
    return [
        (report.host, store.label)
        for report in _reports(app)
        if (store := report.letter_store) and store.id == id and not store.is_away
    ]


def _reports(app: App) -> list[HostReport]:
    """Asks the supervisors for their reports. The list is empty if the broker is down.

    It uses its own connection, since asking is a publish, and during an alarm that would block the shared one.
    """
    with contextlib.suppress(BrokerUnavailable, UsageError), connect_to(*app.settings.addresses()) as connection:
        if connection.has_exchange(app.topology.heartbeats.exchange):  # otherwise `ask` would create the exchange
            return Fleet(app, connection).ask()
    return []


def check_same_store(app: App, theirs: Sequence[LetterStore] | None = None) -> None:
    """Raises `OtherStore` if supervisors are running, and none uses the store that the settings name.

    It creates nothing. Pass the supervisors' stores as `theirs` if you have asked for them already.
    """
    if theirs is None:
        theirs = supervisors_stores(app)
    if not theirs:
        return
    try:
        location = app.settings.store()
    except UsageError:
        if app.settings.named_store is not None:
            raise
        but = ""
    else:
        ours = _id_of(location)
        # A supervisor that has no id for its store yet may be using ours.
        if any(store.id in ("", ours) for store in theirs):
            return
        has_same_name = label(location) == theirs[0].label
        but = ", and here that name leads to another" if has_same_name else f", and not {label(location)}"
    raise OtherStore(f"The supervisors use the store {theirs[0].label}{but}. Give their --store or STORE_URL.")


def _id_of(location: str) -> str:
    with contextlib.closing(Database(location, "")) as db:
        return format_and_id(db)[1]
