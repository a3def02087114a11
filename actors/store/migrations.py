"""Brings a store of any earlier format up to this release's. `formats.py` has the steps."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from actors.errors import PerennialError, StoreUnavailable
from actors.messages.envelope import new_id
from actors.store import tables
from actors.store.copies import find_home
from actors.store.database import Database, label
from actors.store.errors import Conflict
from actors.store.formats import STEPS, TABLES
from actors.store.sql import Dialect, Script, Statement

_LOCK = Statement("select pg_advisory_xact_lock(1885696613)")  # a number that every release agrees on
_USE_SCHEMA = Statement("select set_config('search_path', :schema, true)")
# This avoids `to_regclass`, which within a transaction may not see a table that another transaction has just made.
_EXISTS_IN_POSTGRES = Statement(
    "select 1 from pg_tables where tablename = 'perennial_store' and quote_ident(schemaname) = :schema"
)
_EXISTS_IN_SQLITE = Statement("select 1 from main.sqlite_master where name = 'perennial_store'")
# We look first, since `create schema if not exists` needs the right to create one even if it exists.
_HAS_SCHEMA = Statement("select 1 from pg_namespace where quote_ident(nspname) = :schema")
_MAKE_SCHEMA = Statement("create schema $schema")
_VERSION = Statement("select version, id from $store")
_MAKE = Statement("create table if not exists $store (version integer not null, id text primary key)")
_TOUCH = Statement("update $store set version = version")  # changes nothing, but takes SQLite's write lock
_KEY_IN_POSTGRES = Statement("alter table $store add primary key (id)")
_DROP = Statement("drop table $store")
_SET_VERSION = Statement("""
    insert into $store (version, id) values (:version, :id)
    on conflict (id) do update set version = excluded.version""")
_FIRST_WITH_A_KEY = 3  # before this format, `perennial_store` had no primary key


def migrate(db: Database) -> None:
    """Makes or upgrades the store's tables, in one transaction. Any number of hosts may call this at once."""
    if not db.is_postgres:
        db.execute("pragma journal_mode = wal")
    with contextlib.suppress(Conflict):  # in PostgreSQL, an upgrade under way has locked the version
        if db.play(version_of(db.dialect, db.location))[0] == len(STEPS):
            return
    with _explaining_locks(db), db.transaction(patient=True):
        if db.is_postgres:
            db.execute(_LOCK)
            db.find_schema()  # a process with other rights may just have made the store in another schema
        db.play(_take_steps(db.dialect, db.location))


def format_and_id(db: Database) -> tuple[int, str]:
    """Reads the store's format (0 if there is no store) and its id. Unlike opening a `Store`, this creates nothing."""
    if not (db.is_postgres or Path(db.location).exists()):
        return 0, ""
    with _explaining_locks(db):
        return db.play(version_of(db.dialect, db.location))


def has_current_tables(db: Database) -> bool:
    """Whether the store's tables exist. This upgrades nothing, so commands can use it.

    Raises if the store has an earlier format, since supervisors of that release may be using it.
    """
    version, _ = format_and_id(db)
    if 0 < version < len(STEPS):
        raise PerennialError(
            f"The store at {label(db.location)} has format {version}, and this release reads {len(STEPS)}. Start a"
            " supervisor of this release, which upgrades it, or use the earlier release's command."
        )
    return version > 0


@contextlib.contextmanager
def _explaining_locks(db: Database) -> Iterator[None]:
    """Turns a timeout on a lock into an error that names the likely causes."""
    try:
        yield
    except StoreUnavailable as error:
        if not (isinstance(error, Conflict) or "database is locked" in str(error)):
            raise
        raise StoreUnavailable(
            f"the store at {label(db.location)} is not ready for this release: another process is upgrading it, or a"
            " long transaction has locked its tables"
        ) from None


def steps_left(dialect: Dialect, location: str) -> Script[None]:
    """A script that applies the missing migrations, in a user's transaction on SQLite or in one to be rolled back."""
    if (yield from version_of(dialect, location))[0] < len(STEPS):
        yield from _take_steps(dialect, location)


def _take_steps(dialect: Dialect, location: str) -> Script[None]:
    """Applies the missing migrations, under a lock.

    The lock is taken before the version is read. The other order could deadlock with a process that is altering the
    version's table.
    """
    yield from _take_lock(dialect)
    version, id = yield from version_of(dialect, location)  # another process may have taken the steps meanwhile
    if version == len(STEPS):
        return
    # Add the primary key first, since a table that is published for replication cannot be updated without one.
    if 0 < version < _FIRST_WITH_A_KEY:
        for statement in [_KEY_IN_POSTGRES] if dialect.is_postgres else [_DROP, _MAKE]:
            _ = yield statement, {}
    if dialect.is_postgres and dialect.schema and not (yield _HAS_SCHEMA, {"schema": dialect.schema}):
        _ = yield _MAKE_SCHEMA, {}
    _ = yield _MAKE, {}
    for step in STEPS[version:]:
        yield from step(dialect)
    _ = yield _SET_VERSION, {"version": len(STEPS), "id": id or new_id()}
    home = yield from find_home(dialect, location)
    _ = yield tables.identity.SET_FIRST_HOME, {"home": home.write()}


def _take_lock(dialect: Dialect) -> Script[None]:
    if dialect.is_postgres:
        _ = yield _LOCK, {}
        if dialect.schema:
            _ = yield _USE_SCHEMA, {"schema": dialect.schema}
    else:  # only a write takes SQLite's lock, and makes Python's driver begin a transaction
        _ = yield _MAKE, {}
        _ = yield _TOUCH, {}


def version_of(dialect: Dialect, location: str) -> Script[tuple[int, str]]:
    """The store's format and its id. The format is 0 if it has no tables yet."""
    if not (yield _EXISTS_IN_POSTGRES if dialect.is_postgres else _EXISTS_IN_SQLITE, {"schema": dialect.schema}):
        return 0, ""
    ((version, id),) = (yield _VERSION, {}) or [(0, "")]
    if version > len(STEPS):
        raise StoreUnavailable(
            f"the store at {label(location)} has format {version}, and this release reads {len(STEPS)}. Upgrade"
        )
    return version, id


def check_rights(db: Database) -> None:
    """Tries each kind of write on each table that jobs write to, and touches no row."""
    with db.transaction():
        for table in (each for each in TABLES if each != "store"):
            db.queue(f"insert into ${table} select * from ${table} where false")
            db.queue(f"update ${table} set app = app where false")
            db.queue(f"delete from ${table} where false")
