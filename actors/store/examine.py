"""Tests whether an actor could use a store, without changing the store."""

import contextlib
import os
import time
from typing import NamedTuple

from actors.errors import StoreUnavailable
from actors.store.database import IN_MEMORY, Database, check, is_postgres, label
from actors.store.formats import STEPS, TABLES
from actors.store.migrations import check_rights, steps_left, version_of


class Examination(NamedTuple):
    version: str  # such as "PostgreSQL 15.13"
    clock_ahead: float  # the seconds by which the database's clock is ahead of this host's
    has_tables: bool


def tables_beside(db: Database) -> set[str]:
    """The names of all tables in the store's schema or file, the user's too."""
    in_postgres = "select tablename from pg_tables where quote_ident(schemaname) = :schema"
    in_sqlite = "select name from main.sqlite_master where type = 'table'"
    return {name for (name,) in db.execute(in_postgres if db.is_postgres else in_sqlite, schema=db.dialect.schema)}


def _check_that_it_is_whole(db: Database, *, has_version: bool) -> None:
    """Raises if a store lacks some of its tables, or if its table of runs is there without a version."""
    ours = {f"perennial_{table}" for table in TABLES}
    missing = ours - tables_beside(db)
    if missing if has_version else "perennial_runs" not in missing:
        raise StoreUnavailable(
            f"the store at {label(db.location)} has lost {', '.join(sorted(missing)) or 'the row of perennial_store'}."
            " Restore it from a backup, or drop the rest of its tables to begin with an empty store"
        )


def examine(location: str) -> Examination:
    """Raises `UsageError` or `StoreUnavailable` if jobs could not use the store at this location."""
    check(location)
    postgres = is_postgres(location)
    # Opening a missing SQLite file would create it, so try a store in memory. `check` has tested the folder.
    tried = location if postgres or os.path.lexists(location) else IN_MEMORY
    with contextlib.closing(Database(tried, "")) as db:
        stored_format, _ = db.play(version_of(db.dialect, tried))
        # An older format is not tried, since even a trial upgrade would lock out the hosts that use the store.
        if stored_format in (0, len(STEPS)):
            _check_that_it_is_whole(db, has_version=stored_format > 0)
            with db.transaction(keep=False):
                db.play(steps_left(db.dialect, tried))
                check_rights(db)
        if not postgres:
            return Examination(f"SQLite {db.execute('select sqlite_version()')[0][0]}", 0.0, stored_format > 0)
        asked = time.time()
        ((version, clock),) = db.execute(
            "select current_setting('server_version'), cast(extract(epoch from clock_timestamp()) as float8)"
        )
        return Examination(f"PostgreSQL {version.split()[0]}", clock - (asked + time.time()) / 2, stored_format > 0)
