"""The entries of long runs: steps, cursors, sleeps, waits and signals. See `actors/store/entries.py`.

`run` is the id of a row in the runs table. In a schedule's entries, `slot` is the run id of the scheduled time that
they belong to. In all others it is ''.
"""

from actors.store.sql import Statement
from actors.store.tables.holders import HAS_LEASE

_OF_RUN = "run = :run and job = :job and app = :app"
_OF_RUNS = "run $among(:ids) and job = :job and app = :app"
_ENTRY = "kind, name, state, value, until"

# Actors

_OR_UPDATE = """on conflict (run, job, app, slot, kind, name) do update set
        state = excluded.state, value = excluded.value, at = excluded.at
    returning run"""
# Stores entries, but only for rows that this actor holds under the same claim. Returns the run of each that is stored.
RECORD = Statement(
    f"""
    insert into $steps (app, job, run, slot, {_ENTRY}, at)
    select :app, :job, run, slot, {_ENTRY}, $now from $batch as batch
    where {HAS_LEASE}
        and (select owner = :owner and claims = batch.claim from $runs
             where id = batch.run and job = :job and app = :app)
    {_OR_UPDATE}""",
    batch="run text, slot text, claim bigint, kind text, name text, state text, value text, until float8",
)
# The same for one entry. PostgreSQL plans it sooner, and a run on its own waits for that at every step.
RECORD_ONE = Statement(f"""
    insert into $steps (app, job, run, slot, {_ENTRY}, at)
    select app, job, id, :slot, :kind, :name, :state, :value, :until, $now from $runs
    where {HAS_LEASE} and id = :run and job = :job and app = :app and coalesce(owner, '') = :owner and claims = :claim
    {_OR_UPDATE}""")
LOAD = Statement(f"select {_ENTRY} from $steps where {_OF_RUN} and slot = :slot and kind <> 'signal'")
SIGNAL = Statement(f"select {_ENTRY} from $steps where {_OF_RUN} and slot = '' and kind = 'signal' and name = :name")
FORGET_OTHER_SLOTS = Statement(f"""
    delete from $steps where {_OF_RUN} and slot <> :slot
        and (select owner = :owner and claims = :claim from $runs where id = :run and job = :job and app = :app)""")

# Senders

# The state of an entry called `:name`, or null. Use it in a select from `$runs as runs`.
_STATE_OF = """(
    select state from $steps
    where run = runs.id and job = runs.job and app = runs.app and slot = '' and kind = '{}' and name = {})"""
# The runs that a signal may be for. After the id and the state come the states of the signal and of the wait that have
# this name, and how many signals the run has.
RECEIVERS = Statement(f"""
    select id, state, {_STATE_OF.format("signal", ":name")}, {_STATE_OF.format("wait", ":name")},
        (select count(*) from $steps
         where run = runs.id and job = :job and app = :app and slot = '' and kind = 'signal')
    from $runs as runs where id $among(:ids) and job || '' = :job and app || '' = :app and kind in ('run', 'spare')""")
ADD_SIGNAL = Statement("""
    insert into $steps (app, job, run, slot, kind, name, state, value, at)
    values (:app, :job, :run, '', 'signal', :name, 'new', :value, $now) on conflict do nothing returning 1""")
REPLACE_SIGNAL = Statement(f"""
    update $steps set value = :value, at = $now where {_OF_RUN} and slot = '' and kind = 'signal' and name = :name
    returning 1""")

# Supervisors

HAS_NEW_SIGNALS = "select 1 from $steps where app = :app and state = 'new' limit 1"
NEW_SIGNALS = Statement("select job, run, name from $steps where app = :app and state = 'new' limit :most $skip_locked")
# Which of these signals have an open wait.
AWAITED = Statement(
    """
    select run, name from $batch as batch where 'open' = (
        select state from $steps
        where run = batch.run and job = :job and app = :app and slot = '' and kind = 'wait' and name = batch.name)""",
    batch="run text, name text",
)
# Gives a run's new signals to the job `:to`, unless it has signals of those names already.
FOLLOW_RUN = Statement(f"""
    update $steps as steps set job = :to where {_OF_RUN} and kind = 'signal' and not exists (
        select 1 from $steps
        where run = :run and job = :to and app = :app and slot = '' and kind = 'signal' and name = steps.name)""")
# Each entry of `:signals` is a run's id, a newline and a signal's name.
MARK_TOLD = Statement(f"""
    update $steps set state = 'done'
    where {_OF_RUNS} and slot = '' and kind = 'signal' and run || :newline || name $among(:signals)""")

# Operators, and pruning

# A run's entries, in the order in which they were last written, each with its value's size. Only signals have no limit
# on their total size, so a long signal comes without its value.
LIST = Statement(f"""
    select kind, name, state, until, at, case when kind <> 'signal' or length(value) <= :longest then value end,
        length(value)
    from $steps where {_OF_RUN} order by at, kind, name""")
# The sleeps and waits in which these runs are suspended. After the run's id come the columns of `LIST`.
OPEN = Statement(f"""
    select run, kind, name, state, until, at, null, null
    from $steps where {_OF_RUNS} and state || '' = 'open' order by at, kind, name""")

DELETE = Statement(f"delete from $steps where {_OF_RUNS}")
DELETE_SOME = Statement(f"""
    delete from $steps where $row $one_of($rows(select $row from $steps where {_OF_RUNS} limit :most)) returning 1""")
MOVE = Statement(f"update $steps set job = :to where {_OF_RUNS}")
