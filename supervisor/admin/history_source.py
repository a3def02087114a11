"""Opens the database that has an app's history: its store, or else this host's own file."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from actors.store import tables
from actors.store.database import Database
from actors.store.migrations import has_current_tables
from supervisor.admin.access import Access
from supervisor.history import rows

_THIS_HOST_ONLY = "The app has no store, so this has every loop's slots, but only the tasks that ran on this host."
_NO_FILE = (
    "The app has no store, and the state folder {} has no history of it. Ask on a supervisor's host, with its"
    " --state-dir. If the supervisors have a store, give their --store or STORE_URL."
)


class Source(NamedTuple):
    db: Database | None
    notes: list[str]

    def has_job(self, job: str) -> bool:
        return bool(self.db and self.db.execute(tables.history.HAS_JOB, job=job))


@contextlib.contextmanager
def open_history(access: Access) -> Iterator[Source]:
    """Opens the store, or else this host's file."""
    with access.store_if_any() as db:
        if db:
            yield Source(db, [])
            return
    folder = access.app.settings.state_folder()
    file = rows.file_of(folder, access.app.name)
    with contextlib.closing(Database(str(file), access.app.name)) as db:
        if file.exists() and has_current_tables(db):
            yield Source(db, [_THIS_HOST_ONLY])
        else:
            yield Source(None, [_NO_FILE.format(folder)])
