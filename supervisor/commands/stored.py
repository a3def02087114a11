"""What the commands on tracked runs and schedules share: opening the store, naming a job, and waking it."""

import contextlib
import queue
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from actors import App
from actors.broker.confirms import Receipt
from actors.errors import BrokerUnavailable, PerennialError, UsageError
from actors.protocol.actor_messages import UPKEEP
from actors.protocol.fleet_messages import Wake, pack
from actors.protocol.specs import AppSpec
from actors.store import tables
from actors.store.database import Database, check, is_postgres, label
from actors.store.migrations import has_current_tables
from supervisor.commands import supervisors_store
from supervisor.commands.common import connect
from supervisor.config import find_job
from supervisor.fleet import app_file


class NoStore(PerennialError):
    """The settings lead to no store that has ever had tracked runs."""


def open_store(app: App) -> Database:
    """Refuses a store that the supervisors do not use, if any answer."""
    supervisors_store.check(app)
    return _open(app)


def _open(app: App) -> Database:
    """It makes no file and no table, and upgrades none: supervisors of an earlier release may be using them."""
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
    exists = is_postgres(location) or Path(location).exists()
    if not (exists and has_current_tables(db)):
        db.close()
        raise NoStore(
            f"{label(location)} has never held a tracked run. If the supervisors use another store, give their --store"
            " or STORE_URL."
        )
    return db


def find_store(app: App) -> Database | None:
    """For a command that also serves an app with no store. It raises if this host's supervisors have used another."""
    try:
        return _open(app)
    except NoStore:
        ours, saved = "", app_file.read(app.name)
        with contextlib.suppress(UsageError):
            ours = label(app.settings.store())
        if saved and saved.store not in ("", ours):
            raise NoStore(f"The supervisors use the store {saved.store}. Give their --store or STORE_URL.") from None
        return None


def stored_job(name: str, app: AppSpec, db: Database, has_rows: Callable[[str], bool]) -> str:
    """A job that has gone, or is no longer tracked, can still have rows."""
    if name.strip().isprintable() and has_rows(name.strip()):
        return name.strip()

    def stranded() -> Iterator[str]:  # only read if the name is wrong
        yield from (job for (job,) in db.execute(tables.listings.JOBS_WITH_WORK))

    if not (job := find_job(name, app, stranded())).is_tracked and not has_rows(job.name):
        raise UsageError(f"{job.name} is not a tracked task, so the store has nothing of it.")
    return job.name


def count_of(count: int | None) -> int | None:
    if count is not None and not 1 <= count <= 10**9:
        raise UsageError("--count must be a whole number from 1 to 1,000,000,000.")
    return count


def wake(app: App, jobs: Iterable[str]) -> None:
    """If the broker is down, the supervisors' poll finds the change."""
    receipts, message = queue.SimpleQueue[Receipt](), pack(Wake(sorted({UPKEEP, *jobs})))
    with contextlib.suppress(BrokerUnavailable, queue.Empty):
        connect(app).publish([(app.topology.heartbeats, message)], receipts.put)
        receipts.get(timeout=0.5)
