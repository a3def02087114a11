"""The store's tables, and the steps that bring a store of any earlier version up to this release's."""

from actors.broker.messages import new_id
from actors.errors import StoreUnavailable
from actors.store.database import Database, is_postgres, label
from actors.store.sql import Script, table_named

# With stale statistics, PostgreSQL would scan all of a job's keys to find a few. It cannot, since the key leads each
# primary index and the other indexes are partial.
_VERSION_1 = """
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

# A run's row is in one of the partial indexes at a time, so that a change of state writes to two indexes, not six.
_VERSION_2 = """
create table perennial_runs (
    seq SERIAL, app text not null, job text not null, id text not null, state text not null,
    due double precision, again double precision not null default 0, key text, owner text,
    attempt integer not null default 1, turn integer not null default 0, alone integer not null default 0,
    lost integer not null default 0, cancelled integer not null default 0, awaited integer not null default 0,
    body BYTES not null, details text, ending text, result text, error text, progress text,
    sent double precision not null, started double precision, ended double precision, keep double precision,
    rule text, record text, switch bigint not null default 0, paused integer not null default 0,
    triggers bigint not null default 0, claims bigint not null default 0, NATURAL_KEY (id, job, app)) VACUUM_OFTEN;
create index perennial_runs_waiting on perennial_runs (app, job, due, seq) where state = 'waiting' and key is null;
create index perennial_runs_in_lanes on perennial_runs (app, job, key, due, seq)
    where state = 'waiting' and key is not null;
create index perennial_runs_running on perennial_runs (app, job, key) where state = 'running';
create index perennial_runs_ended on perennial_runs (app, keep) where ended is not null;
create index perennial_runs_awaited on perennial_runs (app) where awaited = 1 and ended is not null;
create index perennial_runs_schedules on perennial_runs (app, job, id) where rule <> '';
create table perennial_holders (
    app text, owner text, beat bigint not null, lease double precision not null, primary key (app, owner));
create table perennial_waits (
    app text, job text, waiter text, awaited text, place integer not null, open integer not null,
    primary key (waiter, job, app, awaited));
create index perennial_waits_by_awaited on perennial_waits (awaited);
create index perennial_waits_new on perennial_waits (app) where open = 2;
create table perennial_lanes (
    seq SERIAL_KEY, app text not null, job text not null, key text not null, ready double precision not null)
    VACUUM_OFTEN;
create index perennial_lanes_by_time on perennial_lanes (app, job, ready);
create index perennial_lanes_by_key on perennial_lanes (key, job, app);
create table perennial_paces (
    app text, name text, key text, last double precision not null, held double precision not null,
    keep double precision not null, primary key (key, name, app));
create table perennial_terms (app text, job text, terms text not null, primary key (app, job));
create table perennial_inbox (app text, job text, mark text, keep double precision, primary key (mark, job, app));
create index perennial_inbox_by_age on perennial_inbox (app, keep) where keep is not null;
create table perennial_outbox (
    seq SERIAL_KEY, app text not null, kind text not null, target text not null, details text not null,
    body BYTES not null, tries integer not null, made double precision not null, due double precision not null)
    VACUUM_OFTEN;
create index perennial_outbox_by_due on perennial_outbox (app, due, seq);
insert into perennial_outbox (app, kind, target, details, body, tries, made, due)
    select app, 'letter', '', letter, body, case when taken > 0 then 1 else 0 end, NOW, NOW from perennial_letters;
drop table perennial_letters;
insert into perennial_runs (app, job, id, state, body, attempt, alone, sent, due)
    select app, line, key, 'waiting', body, attempt, alone, sent, due from perennial_retries;
drop table perennial_retries
"""

# Step N upgrades version N - 1 to version N. A step that has been released never changes: add another.
STEPS = [_VERSION_1, _VERSION_2]
LOCK = 0x70657265  # any number that all our hosts agree on
_WRITTEN = "keys cursors runs holders waits lanes paces terms inbox outbox"


def migrate(db: Database) -> None:
    """Any number of hosts may call it at once: one takes the steps, all or none of them."""
    if not db.is_postgres:
        db.execute("pragma journal_mode = wal")
    if db.play(_version(db.location))[0] < len(STEPS):
        with db.transaction(lock=LOCK):
            db.play(steps_left(db.location))


def steps_left(location: str) -> Script[None]:
    """For a transaction that holds the lock, or for a user's own on SQLite."""
    if (yield from _version(location))[0] == len(STEPS):
        return
    _ = yield "create table if not exists perennial_store (version integer not null, id text not null)", ()
    # On SQLite only a write takes the lock, and another process may have taken the steps before that.
    _ = yield "update perennial_store set version = version", ()
    version, id = yield from _version(location)
    if version < len(STEPS):
        _ = yield "delete from perennial_store", ()
        for step in STEPS[version:]:
            for statement in step.split(";"):
                _ = yield statement, ()
        _ = yield "insert into perennial_store (version, id) values (?, ?)", (len(STEPS), id or new_id())


def check_rights(db: Database) -> None:
    """Tries each kind of write on each table that jobs write to, and touches no row."""
    for table in (f"perennial_{name}" for name in _WRITTEN.split()):
        db.execute(f"insert into {table} select * from {table} where false")
        db.execute(f"update {table} set app = app where false")
        db.execute(f"delete from {table} where false")


def _version(location: str) -> Script[tuple[int, str]]:
    if not (yield table_named("perennial_store", postgres=is_postgres(location))):
        return 0, ""
    ((version, id),) = (yield "select version, id from perennial_store", ()) or [(0, "")]
    if version > len(STEPS):
        raise StoreUnavailable(
            f"the store at {label(location)} has format {version}, and this release reads {len(STEPS)}. Upgrade"
        )
    return version, id
