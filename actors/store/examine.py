"""Tries a store as an actor would use it, and leaves it as it was."""

import contextlib
import os
import time
from typing import NamedTuple

from actors.store.database import IN_MEMORY, Database, check, is_postgres
from actors.store.migrations import LOCK, check_rights, steps_left


class Examination(NamedTuple):
    version: str  # such as "PostgreSQL 15.13"
    clock_ahead: float  # the seconds by which the database's clock is ahead of this host's
    has_tables: bool


def examine(location: str) -> Examination:
    """Raises `UsageError` or `StoreUnavailable` if keyed jobs could not work with it."""
    check(location)
    postgres = is_postgres(location)
    # Opening a file would make it. `check` has seen that its folder can be written.
    tried = location if postgres or os.path.lexists(location) else IN_MEMORY
    with contextlib.closing(Database(tried, lambda: None)) as db:
        has_tables = db.has_table("perennial_store")
        with db.transaction(lock=LOCK, keep=False):
            db.play(steps_left(tried))
            check_rights(db)
        if not postgres:
            return Examination(f"SQLite {db.execute('select sqlite_version()')[0][0]}", 0.0, has_tables)
        asked = time.time()
        ((version, clock),) = db.execute(
            "select current_setting('server_version'), extract(epoch from clock_timestamp())::float8"
        )
        return Examination(f"PostgreSQL {version.split()[0]}", clock - (asked + time.time()) / 2, has_tables)
