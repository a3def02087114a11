"""The store's tables, and the steps that bring a store of any earlier version up to this release's."""

from actors.broker.messages import new_id
from actors.errors import StoreUnavailable
from actors.store.database import Database, is_postgres, label

# With stale statistics, PostgreSQL would scan all of a job's keys to find a few. It cannot, since the key leads each
# primary index and the other indexes are partial.
_VERSION_1 = """
create table perennial_store (version integer not null, id text not null);
create table perennial_keys (
    app text, job text, key text, state text not null, owner text not null, beat bigint not null,
    failed double precision not null, changed double precision not null, primary key (key, job, app));
create index perennial_keys_by_age on perennial_keys (app, job, changed) where state <> 'running';
create table perennial_cursors (
    app text, line text, position text not null, trail text not null, horizon double precision not null,
    revision bigint not null, primary key (app, line));
create table perennial_retries (
    app text, line text, key text, body BYTES not null, attempt integer not null, alone integer not null,
    sent bigint not null, due double precision not null, primary key (key, line, app));
create index perennial_retries_by_due on perennial_retries (app, line, due) where due >= 0;
create table perennial_letters (
    app text, id text, letter text not null, body BYTES not null, taken double precision not null,
    primary key (app, id))
"""

# Step N upgrades version N - 1 to version N. A step that has been released never changes: add another.
STEPS = [_VERSION_1]


def migrate(db: Database) -> None:
    """Any number of hosts may call it at once: one takes the steps, all or none of them."""
    if not is_postgres(db.location):
        db.execute("pragma journal_mode = wal")
    if _version(db)[0] < len(STEPS):
        with db.transaction(exclusive=True):
            take_steps(db)


def take_steps(db: Database) -> None:
    """Takes those that are left. The caller has begun an exclusive transaction."""
    version, id = _version(db)
    if version < len(STEPS):
        for step in STEPS[version:]:
            for statement in step.replace("BYTES", "bytea" if is_postgres(db.location) else "blob").split(";"):
                db.execute(statement)
        db.execute("delete from perennial_store")
        db.execute("insert into perennial_store (version, id) values (?, ?)", len(STEPS), id or new_id())


def check_rights(db: Database) -> None:
    """Tries each kind of write on each table that jobs write to, and touches no row."""
    for table in ("perennial_keys", "perennial_cursors", "perennial_retries", "perennial_letters"):
        db.execute(f"insert into {table} select * from {table} where false")
        db.execute(f"update {table} set app = app where false")
        db.execute(f"delete from {table} where false")


def _version(db: Database) -> tuple[int, str]:
    if not db.has_table("perennial_store"):
        return 0, ""
    ((version, id),) = db.execute("select version, id from perennial_store")
    if version > len(STEPS):
        raise StoreUnavailable(
            f"the store at {label(db.location)} has format {version}, and this release reads {len(STEPS)}. Upgrade"
        )
    return version, id
