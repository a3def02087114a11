"""The migrations that make the store's tables. Each upgrades the format before it. A released one never changes.

Their tables are named without a schema, since SQLite allows none in `create index`. `migrations.py` sets the search
path instead.
"""

from collections.abc import Callable

from actors.formats import LONGEST_LINE, Unreadable, clip
from actors.messages.envelope import DeadLetter
from actors.protocol.causes import cause_of
from actors.store.sql import Dialect, Script, Statement, as_json

# The tables of this release's format, and those that only earlier formats have, without the prefix `perennial_`.
TABLES = (
    "store", "runs", "checks", "rates", "waits", "limits", "jobs", "keys", "holders", "readers", "cursors", "inbox",
    "outbox", "letters", "lines", "losses", "history", "history_totals", "steps",
)  # fmt: skip
FORMER_TABLES = ("retries", "lanes", "paces", "terms")

# With stale statistics, PostgreSQL could choose to scan all of a job's keys to find a few. To rule that out, the key
# comes first in each primary index, and the other indexes are partial.
_VERSION_1 = """
create table perennial_keys (
    app text, job text, key text, state text not null, owner text not null, beat bigint not null,
    failed double precision not null, changed double precision not null, primary key (key, job, app));
create index perennial_keys_by_age on perennial_keys (app, job, changed) where state <> 'running';
create table perennial_cursors (
    app text, line text, position text not null, trail text not null, horizon double precision not null,
    revision bigint not null, primary key (app, line));
create table perennial_retries (
    app text, line text, key text, body $bytes not null, attempt integer not null, alone integer not null,
    sent bigint not null, due double precision not null, primary key (key, line, app));
create index perennial_retries_by_due on perennial_retries (app, line, due) where due >= 0;
create table perennial_letters (
    app text, id text, letter text not null, body $bytes not null, taken double precision not null,
    primary key (app, id))
"""

# The indexes on `perennial_runs` are partial and hardly overlap, so a change of state writes to two of them, not six.
_VERSION_2 = """
create table perennial_runs (
    seq $serial, app text not null, job text not null, id text not null, state text not null,
    due double precision, again double precision not null default 0, key text, owner text,
    attempt integer not null default 1, turn integer not null default 0, alone integer not null default 0,
    lost integer not null default 0, cancelled integer not null default 0, awaited integer not null default 0,
    body $bytes not null, details text, ending text, result text, error text, progress text,
    sent double precision not null, started double precision, ended double precision, keep double precision,
    rule text, record text, switch bigint not null default 0, paused integer not null default 0,
    triggers bigint not null default 0, claims bigint not null default 0, $natural_key (id, job, app)) $vacuum_often;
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
    seq $serial_key, app text not null, job text not null, key text not null, ready double precision not null)
    $vacuum_often;
create index perennial_lanes_by_time on perennial_lanes (app, job, ready);
create index perennial_lanes_by_key on perennial_lanes (key, job, app);
create table perennial_paces (
    app text, name text, key text, last double precision not null, held double precision not null,
    keep double precision not null, primary key (key, name, app));
create table perennial_terms (app text, job text, terms text not null, primary key (app, job));
create table perennial_inbox (app text, job text, mark text, keep double precision, primary key (mark, job, app));
create index perennial_inbox_by_age on perennial_inbox (app, keep) where keep is not null;
create table perennial_outbox (
    seq $serial_key, app text not null, kind text not null, target text not null, details text not null,
    body $bytes not null, tries integer not null, made double precision not null, due double precision not null)
    $vacuum_often;
create index perennial_outbox_by_due on perennial_outbox (app, due, seq);
insert into perennial_outbox (app, kind, target, details, body, tries, made, due)
    select app, 'letter', '', letter, body, case when taken > 0 then 1 else 0 end, $now, $now from perennial_letters;
drop table perennial_letters;
insert into perennial_runs (app, job, id, state, body, attempt, alone, sent, due)
    select app, line, key, 'waiting', body, attempt, alone, sent, due from perennial_retries;
drop table perennial_retries
"""

# Rows that have ended are left as they are, so that a long history is quick to upgrade. Waiting rows lose their keys,
# which actors then compute again from the arguments. The rows keep their order.
# A process that still expects format 2 fails, since its statements name columns that are gone. Only its statement that
# removes a schedule would still work, so the constraint `upgrade_this_producer` rejects that one.
_VERSION_3 = """
drop index perennial_runs_waiting;
drop index perennial_runs_in_lanes;
drop index perennial_runs_running;
drop index perennial_runs_ended;
drop index perennial_runs_schedules;
alter table perennial_runs add column kind text not null default 'run'
    constraint upgrade_this_producer check (kind <> 'schedule' or rule <> '');
alter table perennial_runs add column place double precision not null default 0;
alter table perennial_runs add column expires double precision;
alter table perennial_runs add column lifetime double precision;
alter table perennial_runs add column first_failure double precision;
alter table perennial_runs add column keyed_by text not null default '';
alter table perennial_runs add column limit_key text not null default '';
alter table perennial_runs add column once_key text;
alter table perennial_runs add column limit_name text;
alter table perennial_runs add column counted_by text;
alter table perennial_runs add column counted_key text;
alter table perennial_runs add column blocked integer not null default 0;
alter table perennial_runs add column retried integer not null default 0;
alter table perennial_runs add column pinned integer not null default 0;
alter table perennial_runs add column failing integer not null default 0;
delete from perennial_runs where rule = '' and owner is null;
update perennial_waits set open = 2
    where (waiter, job, app) in (select id, job, app from perennial_runs where IS_A_JOIN_ABOUT_TO_DIE);
update perennial_runs set due = null, ending = null where IS_A_JOIN_ABOUT_TO_DIE;
update perennial_runs set
    kind = case when rule = '' then 'removed' when rule is not null then 'schedule'
        when (app, job) in (select app, line from perennial_cursors)
            or (app, job) in (select app, job from perennial_keys where key = '') then 'spare'
        else 'run' end,
    state = case when due is null and state = 'waiting' then 'parked' else state end,
    place = coalesce(due, 0), due = case when due > again then due else again end,
    failing = case when record like '%"streak"%' then 1 else 0 end,
    expires = case when details like '%"replayed"_true%' then 1e11 else EXPIRY_IN_DETAILS end
    where ended is null;
update perennial_runs set blocked = 1 where state = 'dead' and error like 'it was not started, since the run %';
alter table perennial_runs drop column again;
alter table perennial_runs drop column key;
create index perennial_runs_waiting on perennial_runs (app, job, keyed_by, limit_key, place, seq)
    where state = 'waiting';
create index perennial_runs_parked on perennial_runs (app, job, seq) where state = 'parked';
create index perennial_runs_held on perennial_runs (app, job) where owner is not null;
create index perennial_runs_limited on perennial_runs (app, limit_name, limit_key) where limit_name is not null;
create index perennial_runs_ended on perennial_runs (app, keep) where ended is not null and pinned = 0;
create index perennial_runs_retried on perennial_runs (app) where retried = 1;
create index perennial_runs_schedules on perennial_runs (app, job, id) where kind = 'schedule';
create index perennial_runs_failing on perennial_runs (app, job, id) where failing = 1;

drop index perennial_waits_by_awaited;
drop index perennial_waits_new;
alter table perennial_waits add column state text not null default 'succeeded';
update perennial_waits set state = 'new' where open > 0 or coalesce((
    select min(case when state = 'succeeded' then 1 else 0 end) from perennial_runs
    where id = perennial_waits.awaited and app || '' = perennial_waits.app), 0) = 0;
alter table perennial_waits drop column open;
create index perennial_waits_by_awaited on perennial_waits (awaited, state, waiter);
create index perennial_waits_unmet on perennial_waits (waiter, job, app, state) where state <> 'succeeded';
create index perennial_waits_new on perennial_waits (app) where state = 'new';

drop table perennial_terms;
create table perennial_limits (
    app text, name text, terms text not null, revision bigint not null, loaded double precision not null,
    primary key (app, name));
create table perennial_jobs (
    app text, job text, limit_name text not null, keyed_by text not null, keep_runs double precision not null,
    keep_keys double precision not null, loaded double precision not null, recheck bigint not null default 0,
    primary key (app, job));
create index perennial_jobs_by_limit on perennial_jobs (app, limit_name);
drop index perennial_lanes_by_time;
drop index perennial_lanes_by_key;
delete from perennial_lanes;
alter table perennial_lanes rename to perennial_checks;
alter table perennial_checks rename column key to limit_key;
alter table perennial_checks add column keyed_by text not null default '';
create index perennial_checks_by_time on perennial_checks (app, job, keyed_by, ready, seq);
create index perennial_checks_by_key on perennial_checks (limit_key, job, app, keyed_by, ready);
alter table perennial_paces rename to perennial_rates;
alter table perennial_rates rename column key to limit_key;
alter table perennial_rates add column booked double precision not null default 1e11;
create index perennial_rates_by_age on perennial_rates (app, keep);

alter table perennial_holders add column dead integer not null default 0;
alter table perennial_holders add column lapsed integer not null default 0;
alter table perennial_holders add column silent double precision not null default 0;
create table perennial_readers (
    app text, job text, owner text not null, until double precision not null, primary key (app, job));
create table perennial_lines (
    app text, line text, job text not null, seen double precision not null, primary key (app, line));
delete from perennial_keys where key = '';
alter table perennial_keys drop column beat;
create index perennial_keys_held on perennial_keys (app, owner) where state = 'running';
insert into perennial_holders (app, owner, beat, lease)
    select distinct app, owner, 0, 60 from perennial_keys where state = 'running' on conflict do nothing;

alter table perennial_inbox add column run text not null default '';
update perennial_inbox set run = FIRST_LINE_OF_MARK where keep is null;
create index perennial_inbox_unsettled on perennial_inbox (run, job, app) where keep is null;
update perennial_outbox set made = due where tries = 0;
create table perennial_letters (
    app text, id text, job text not null, kind text not null, message_id text not null, error text not null,
    traceback text not null, attempts bigint not null, sent double precision not null, died double precision not null,
    host text not null, details text, body $bytes, announced integer not null, primary key (id, app));
create index perennial_letters_by_time on perennial_letters (app, died, id);
create index perennial_letters_by_job on perennial_letters (app, job, died, id);
create index perennial_letters_by_message on perennial_letters (message_id, job, app);
create index perennial_letters_unannounced on perennial_letters (app, died) where announced = 0;

alter table perennial_store add column home text not null default '';
alter table perennial_store add column disarmed double precision not null default 0;
create table perennial_losses (
    app text, id text, noticed double precision not null, acknowledged integer not null, primary key (app, id))
"""
_VERSION_4 = """
create table perennial_history (
    app text, trouble integer, at double precision, key bigint, job text not null, outcome text not null,
    id text $bytewise not null, attempt bigint not null, duration double precision, slot double precision,
    count bigint not null, host text not null, scope text not null, arguments text not null, error text not null,
    details text, gap text not null, since double precision, primary key (app, trouble, at, key)) $vacuum_often;
create index perennial_history_by_job on perennial_history (app, job, trouble, at, key);
create index perennial_history_by_id on perennial_history (id);
create index perennial_history_by_outcome on perennial_history (app, outcome, at, key) where outcome <> 'succeeded';
create index perennial_history_gaps on perennial_history (app, at) where gap <> '';
create table perennial_history_totals (
    app text, width integer, start bigint, job text, succeeded bigint not null, failed bigint not null,
    missed bigint not null, other bigint not null, timed bigint not null, seconds double precision not null,
    longest double precision not null, primary key (app, width, start, job)) $vacuum_often;

create index perennial_runs_dead on perennial_runs (app, ended) where state = 'dead' and keep is null;
create index perennial_runs_dead_by_job on perennial_runs (app, job, ended) where state = 'dead' and keep is null;
alter table perennial_letters add column cause text not null default '';
alter table perennial_letters add column short_body $bytes;
create index perennial_letters_by_cause on perennial_letters (app, job, cause, died, id);

alter table perennial_runs add column progressed integer not null default -1;
create table perennial_steps (
    app text, job text, run text, slot text, kind text, name text, state text not null, value text,
    until double precision, at double precision not null, primary key (run, job, app, slot, kind, name))
    $vacuum_often;
create index perennial_steps_new on perennial_steps (app) where state = 'new'
"""
# Matches a run that format 2 has marked to fail, because a run that it waited for failed. The migration makes it wait
# again, since in format 3 a supervisor ends such runs.
_ABOUT_TO_DIE = """state = 'waiting' and ending like '%"rejected","text":"it was not started, since the run %'"""
# What the names in capitals in `_VERSION_3` stand for: in PostgreSQL, and in SQLite.
_EXPRESSIONS = {
    "IS_A_JOIN_ABOUT_TO_DIE": (_ABOUT_TO_DIE, _ABOUT_TO_DIE),
    "EXPIRY_IN_DETAILS": (
        """cast(substring(details from '^[{]"expires":([0-9]{1,20}([.][0-9]{1,20})?(e[0-9]{1,2})?)[,}]') as float8)""",
        "case when json_valid(details) then cast(json_extract(details, '$.expires') as real) end",
    ),
    "FIRST_LINE_OF_MARK": ("split_part(mark, chr(10), 1)", "substr(mark, 1, instr(mark || char(10), char(10)) - 1)"),
}
# These two are for `_move_types_out_of_bodies`.
_TYPED_RETRIES = Statement("select app, job, id, body from $runs where kind = 'spare' and substr(body, 1, 2) = :prefix")
_SET_BODY = Statement("update $runs set body = :body, details = :details where id = :id and job = :job and app = :of")
# Takes all locks at the start, so that another transaction cannot make us give up after the long part of the work.
_LOCK_FORMAT_2 = Statement("lock table $runs, $waits, $lanes, $paces, $terms, $holders, $keys, $inbox, $outbox")
_LETTERS_IN_OUTBOX = Statement(
    "select seq, details from $outbox where kind = 'letter' and seq > :after order by seq limit 500"
)
_ITS_RUN = "from $runs where id = batch.message_id and job = batch.job and app = outbox.app"
# Copies letters from the outbox to their own table. If a letter's tracked run is dead, the letter gets no body, since
# the run's row has that. If the run has been retried, the letter is obsolete and is left out.
_ADD_LETTERS = Statement(
    f"""
    insert into $letters
        (app, id, job, kind, message_id, error, traceback, attempts, sent, died, host, details, body, announced)
    select outbox.app, batch.id, batch.job, batch.kind, message_id, error, traceback, attempts, sent, died, host,
        batch.details, case when not exists (select 1 {_ITS_RUN} and state = 'dead') then outbox.body end, 0
    from $batch as batch cross join $outbox as outbox
    where outbox.seq = batch.seq and coalesce(
        (select state = 'dead' or coalesce(details, '') not like '%"replayed"_true%' {_ITS_RUN}),
        not exists (
            select 1 from $inbox
            where mark = 'revived letter ' || batch.message_id and job = batch.job and app = outbox.app))
    on conflict (id, app) do update set
        error = excluded.error, traceback = excluded.traceback, attempts = excluded.attempts, died = excluded.died,
        host = excluded.host""",
    batch="seq bigint, id text, job text, kind text, message_id text, error text, traceback text, attempts bigint,"
    " sent float8, died float8, host text, details text",
)
_LEAVE_OUTBOX = Statement("delete from $outbox where seq in (select seq from $batch as batch)", batch="seq bigint")


def _each_of(statements: str) -> Script[None]:
    for text in statements.split(";"):
        _ = yield Statement(text), {}


def _version_3(dialect: Dialect) -> Script[None]:
    if dialect.is_postgres:
        _ = yield _LOCK_FORMAT_2, {}
    statements = _VERSION_3
    for name, (in_postgres, in_sqlite) in _EXPRESSIONS.items():
        statements = statements.replace(name, in_postgres if dialect.is_postgres else in_sqlite)
    yield from _each_of(statements)
    yield from _move_types_out_of_bodies()
    yield from _move_letters_out_of_outbox()


def _move_types_out_of_bodies() -> Script[None]:
    """In format 2, a spare line's retry could have `2 `, its types and a newline in front of its arguments."""
    for app, job, id, stored in (yield _TYPED_RETRIES, {"prefix": b"2 "}):
        types, _, body = bytes(stored[2:]).partition(b"\n")
        details = as_json({"types": types.decode()})
        yield _SET_BODY, {"of": app, "job": job, "id": id, "body": body, "details": details}


def _move_letters_out_of_outbox() -> Script[None]:
    """A letter that cannot be read stays in the outbox, where the relay reports it."""
    seq = -1
    while page := (yield _LETTERS_IN_OUTBOX, {"after": seq}):
        batch = list[dict[str, object]]()
        ids = set[object]()
        for seq, description in page:
            try:
                columns = _columns_of(DeadLetter.read(description, b""))
            except Unreadable:
                continue
            if columns["id"] in ids:  # one statement cannot write a letter twice, so the next page begins here
                seq -= 1
                break
            batch.append(columns | {"seq": seq})
            ids.add(columns["id"])
        _ = yield _ADD_LETTERS, {"batch": batch}
        _ = yield _LEAVE_OUTBOX, {"batch": [{"seq": each["seq"]} for each in batch]}


def _columns_of(letter: DeadLetter) -> dict[str, object]:
    texts = "id", "job", "kind", "message_id", "error", "traceback", "host"
    return {name: clip(getattr(letter, name), LONGEST_LINE) for name in texts} | {
        "attempts": letter.attempts,
        "sent": letter.sent.timestamp(),
        "died": letter.died.timestamp(),
        "details": as_json({"types": letter.types, "headers": letter.headers}),
    }


_LETTERS_TO_GROUP = Statement("""
    select id, app, error, traceback from $letters where (id, app) > (:id, :of) order by id, app limit 1000""")
_GROUP_LETTERS = Statement(
    """
    update $letters as letters set cause = batch.cause, short_body = (
        select body from $runs
        where letters.body is null and id = letters.message_id and job = letters.job and app = letters.app
            and length(body) <= 2000)
    from $batch as batch where letters.id $among(:ids) and letters.id = batch.id and letters.app = batch.app""",
    batch="id text, app text, cause text",
)


def _version_4(_: Dialect) -> Script[None]:
    yield from _each_of(_VERSION_4)
    after = {"id": "", "of": ""}
    while page := (yield _LETTERS_TO_GROUP, after):
        batch = [{"id": id, "app": app, "cause": cause_of(error, trace).id} for id, app, error, trace in page]
        yield _GROUP_LETTERS, {"batch": batch, "ids": [each["id"] for each in batch]}
        after = {"id": page[-1][0], "of": page[-1][1]}


# Step N upgrades format N - 1 to format N.
STEPS: list[Callable[[Dialect], Script[None]]] = [
    lambda _: _each_of(_VERSION_1),
    lambda _: _each_of(_VERSION_2),
    _version_3,
    _version_4,
]
