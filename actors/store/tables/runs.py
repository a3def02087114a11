"""Tracked runs, stored schedules and the rows that spare lines find. docs/reference/formats.md describes the columns.

Each statement is written for one index. A statement that finds rows by their ids hides its other conditions from the
planner, as in `coalesce(owner, '')` or `app || ''`. With stale statistics, the planner would otherwise scan a partial
index that those conditions match.
"""

from actors.store.sql import Statement
from actors.store.tables import steps, waits
from actors.store.tables.holders import HAS_LEASE
from actors.store.tables.terms import ARE_OURS

AMONG = "id $among(:ids) and job || '' = :job and app || '' = :app"  # one job's rows with these ids
_ONE = "id = :id and job = :job and app = :app"
_OURS = f"{AMONG} and coalesce(owner, '') = :owner"  # only those that this actor holds
_WAITING = "app = :app and job = :job and state = 'waiting'"
_IS_A_RUN = "kind in ('run', 'spare')"  # not a schedule

# The fields of `Row`, `Candidate` and `RunStatus`, in their order.
_ROW_BUT_BODY = """place, seq, id, kind, state, sent, due, expires, lifetime, attempt, turn, alone, lost, ending,
    first_failure, claims, keyed_by, limit_key, once_key, rule, record, switch, paused, triggers, progressed"""
_ROW = f"{_ROW_BUT_BODY}, details, body"
_CANDIDATE = """runs.limit_key, runs.place, runs.seq, runs.id, runs.kind, runs.due, runs.expires, runs.lifetime,
    runs.turn, runs.attempt, runs.ending is not null, runs.once_key, length(runs.body), runs.awaited,
    runs.owner is not null"""
STATUS = "id, job, state, attempt, progress, result, error, sent, due, started, ended"

# Senders

# Inserts a batch of runs. Each is due at its `due`, or else after its `wait`.
ADD = Statement(
    """
    insert into $runs (
        app, job, id, kind, state, body, details, attempt, sent, due, place, expires, lifetime, first_failure,
        keyed_by, limit_key, once_key)
    select :app, :job, id, :kind, :state, $body, details, attempt, $now, coalesce(due, $now + wait),
        case when :placed_by_send = 1 then $now else coalesce(due, $now + wait) end, expires, lifetime,
        first_failure, :keyed_by, limit_key, once_key
    from $batch as batch where true
    on conflict (id, job, app) do nothing""",
    batch="id text, details text, attempt integer, due float8, wait float8, expires float8, lifetime float8,"
    " first_failure float8, limit_key text, once_key text, start integer, size integer",
)
ADD_AND_TELL = ADD._replace(text=f"{ADD.text} returning id")  # returns the ids that were new
# Which of these ids belong to a run of any job.
EXISTING = Statement(f"select id from $runs where id $among(:ids) and app || '' = :app and {_IS_A_RUN}")
FIND = Statement(f"select {STATUS} from $runs where {AMONG} and {_IS_A_RUN}")
# The size of each run's result. It is null until the run has ended.
RESULT_SIZES = Statement(f"""
    select job, id, case when ended is not null then coalesce(length(result), 0) end from $runs
    where id $among(:ids) and app || '' = :app and {_IS_A_RUN}""")
# The runs that one join waits for, in the order in which they were given, with the sizes of their results.
AWAITED_BY = Statement("""
    select job, id, coalesce(length(result), 0) from (
        select awaited, place as position from $waits where waiter = :id and job = :job and app = :app) as waits
    $join_each (select $found from $runs where id = waits.awaited and app || '' = :app limit 1000) $as_runs
    order by position""")
FIND_WITH_INPUTS = Statement(
    f"select body, details, {STATUS} from $runs where id = :id and app || '' = :app and {_IS_A_RUN}"
)
# Records, in rows just made from messages, how an earlier attempt ended while the task was not yet tracked.
NOTE_DEATHS = Statement(
    f"""
    update $runs as runs set ending = batch.noted_ending, alone = batch.noted_alone
    from $batch as batch where {AMONG} and id = batch.noted_id""",
    batch="noted_id text, noted_ending text, noted_alone integer",
)
SET_DETAILS = Statement(f"update $runs set details = :details where {_ONE}")
# The test sandbox uses `LAST_SEQ` and `ADDED_SINCE` to see which runs a send has added.
LAST_SEQ = Statement("select coalesce(max(seq), 0) from $runs")
ADDED_SINCE = Statement(f"select job, {_ROW} from $runs where seq > :seq and kind = 'run' order by seq")

# Claims

# A condition that locks and picks the first `:most` rows that match `{}`. It stops once their bodies reach `:bytes`,
# but always takes the first row.
_FIRST_THAT_FIT = """$row $one_of($rows(
    select address from (
        select address, sum(size) over (rows unbounded preceding) - size as bytes_before from (
            select $row as address, length(body) as size from $runs where {} limit :most $skip_locked) as found
        ) as counted
    where bytes_before < :bytes))"""
_DUE = f"{_WAITING} and keyed_by = '' and limit_key = '' and place <= $now and owner is null order by place, seq"
_START = "state = 'running', owner = :owner, started = $now, claims = claims + 1, counted_by = null"
# Finds a waiting row's `keyed_by` that differs from ours, or null. Such a row needs its keys computed. Rows with keys
# from an earlier release are found before rows with no keys, since they block more runs.
_OTHER_KEYED_BY = f"""coalesce(
    (select keyed_by from $runs where {_WAITING} and keyed_by > :keyed_by and owner is null order by keyed_by limit 1),
    (select keyed_by from $runs where {_WAITING} and keyed_by < :keyed_by and owner is null
     order by keyed_by desc limit 1))"""
_TO_KEY = f"{_WAITING} and keyed_by = {_OTHER_KEYED_BY} and owner is null order by limit_key, place, seq"

# Claims the first rows that are due, for a job that has no keys. It takes nothing unless this actor's lease is valid
# and its terms (limit and key options) match those in the store.
START_DUE = Statement(f"""
    update $runs set {_START} where {_FIRST_THAT_FIT.format(_DUE)} and {HAS_LEASE} and {ARE_OURS} returning {_ROW}""")
# Starts the rows that `actors/tracked/admission.py` has chosen.
START = Statement(f"""
    update $runs set {_START}, limit_name = :limit_name where {AMONG} and owner is null and ended is null
    returning {_ROW}""")
# A debounced run's expiry counts from a time that depends on the sends before it, which are superseded as it starts.
SET_EXPIRIES = Statement(
    f"""
    update $runs as runs set expires = batch.last_start from $batch as batch
    where {AMONG} and id = batch.run and owner is null and ended is null""",
    batch="run text, last_start float8",
)
# Claims rows only to make their keys. They get an owner, but their state stays 'waiting'.
HOLD_TO_KEY = Statement(f"""
    update $runs set owner = :owner, claims = claims + 1
    where {_FIRST_THAT_FIT.format(_TO_KEY)} and {HAS_LEASE} and {ARE_OURS} returning {_ROW}""")
# Returns the time now, whether any row needs its keys computed, and when the first waiting row without keys is due.
NEXT = Statement(f"""
    select $now, {_OTHER_KEYED_BY} is not null,
        (select place from $runs where {_WAITING} and keyed_by = '' and limit_key = '' order by place, seq limit 1)""")

_OF_KEY = f"{_WAITING} and keyed_by = :keyed_by and limit_key = batch.limit_key"
# The first `:most` waiting runs of each key.
FIRST_OF_KEYS = Statement(
    f"""
    select {_CANDIDATE} from $batch as batch
    $join_each (select $found from $runs where {_OF_KEY} order by place, seq limit :most) $as_runs""",
    batch="limit_key text",
)
# The last waiting run of each key, for a debounce.
LAST_OF_KEYS = Statement(
    f"""
    select {_CANDIDATE} from $batch as batch
    $join_each (select $found from $runs where {_OF_KEY} order by place desc, seq desc limit 1) $as_runs""",
    batch="limit_key text",
)
_IS_REMOVED = "jobs.job $among(:removed)"
# Leaves out the schedules of removed tasks. They never run, so under an ordered limit they would block the runs behind
# them for ever.
_HAS_A_PLACE = f"not (kind || '' = 'schedule' and {_IS_REMOVED})"
# For each key and each other job under the limit: that job's first waiting run, and its earliest check of the key.
FIRST_OF_OTHER_JOBS = Statement(
    f"""
    select runs.limit_key, runs.job, runs.keyed_by, runs.place, runs.seq, runs.due,
        (select ready from $checks
         where limit_key = runs.limit_key and job = runs.job and app || '' = :app and keyed_by = runs.keyed_by
         order by app, keyed_by, ready limit 1),
        runs.kind = 'schedule'
    from $jobs as jobs cross join $batch as batch
    $join_each (
        select $found from $runs
        where app = :app and job = jobs.job and state = 'waiting' and keyed_by = jobs.keyed_by
            and limit_key = batch.limit_key and {_HAS_A_PLACE}
        order by place, seq limit 1) $as_runs
    where jobs.app = :app and jobs.limit_name = :limit_name and jobs.job <> :job""",
    batch="limit_key text",
)
# How many runs of each key are under way, in all the limit's jobs. Only a running row has a `limit_name`.
RUNNING_OF_KEYS = Statement("""
    select limit_key, count(*) from $runs where app = :app and limit_name = :limit_name and limit_key $among(:keys)
    group by limit_key""")
_AS_COUNTED = "runs.job, runs.id, runs.limit_name, runs.keyed_by, runs.limit_key, runs.counted_by, runs.counted_key"
# Finds running runs that count against the limit, but whose stored limit key may be out of date. They started before a
# deploy changed the limit or its keys, or their job has been removed or has left the limit.
# Each comes with two keys: the one under which `RUNNING_OF_KEYS` has counted it, if any, and its current key, if known.
# The first 8 characters of a `keyed_by` identify the `per=` option, so if those match, the key is still right.
RUNNING_UNDER_OTHER_TERMS = Statement(f"""
    select job, id, case when limit_name = :limit_name then limit_key end,
        case when substr(keyed_by, 1, 8) = substr(in_force, 1, 8) then limit_key
            when substr(counted_by, 1, 8) = substr(in_force, 1, 8) then counted_key end
    from (
        select {_AS_COUNTED}, case when {_IS_REMOVED} then :keyed_by else jobs.keyed_by end as in_force
        from $jobs as jobs
        $join_each (
            select $found from $runs
            where app = :app and job = jobs.job and owner is not null and state = 'running'
                and (keyed_by <> jobs.keyed_by or coalesce(limit_name, '') <> :limit_name or {_IS_REMOVED})
            limit 10000) $as_runs
        where jobs.app = :app and jobs.limit_name = :limit_name
        union all
        select * from (
            select {_AS_COUNTED}, cast(:keyed_by as text) from $runs as runs
            where app = :app and limit_name = :limit_name
                and job not in (select job from $jobs where app = :app and limit_name = :limit_name)
            limit 10000) as of_jobs_that_left
    ) as running""")
# The `counted_by` of a schedule that has got other arguments during a run. That run's key cannot be made from them.
_CHANGED = "'changed'"
_HAS_ITS_ARGUMENTS = f"coalesce(counted_by, '') <> {_CHANGED}"
# Reads these rows, up to `:bytes` of bodies, so that their keys can be made by the terms in force.
TO_RECOUNT = Statement(f"""
    select {_ROW} from (
        select *, sum(length(body)) over (rows unbounded preceding) - length(body) as bytes_before
        from $runs where {AMONG} and {_HAS_ITS_ARGUMENTS}) as found
    where bytes_before < :bytes""")
# Stores a running row's recomputed limit key, unless the row is locked, changed or claimed again.
RECOUNT = Statement(f"""
    update $runs set counted_by = :keyed_by, counted_key = :limit_key where $row $one_of($rows(
        select $row from $runs where {_ONE} and claims = :claims and {_HAS_ITS_ARGUMENTS} $skip_locked))""")
# Reads rows that need keys, without claiming them. The actor of another job under the same limit computes the keys.
WITHOUT_KEYS = Statement(f"select {_ROW} from $runs where {_FIRST_THAT_FIT.format(_TO_KEY)} and {ARE_OURS}")
# Stores the keys computed for a row from `WITHOUT_KEYS`, unless the row is locked or has changed since it was read.
SET_KEYS = Statement(f"""
    update $runs set keyed_by = :keyed_by, limit_key = :limit_key, once_key = :once_key, place = :place
    where $row $one_of($rows(
        select $row from $runs where {_ONE} and state || '' = 'waiting' and claims = :claims and turn = :turn
            and switch + triggers = :revision $skip_locked))""")
# The earliest `place` (sort time) among the waiting rows that match `{}`. To bound the scan, it gives 0 if there are
# 200 or more, as if they came before every other row. It uses `due` where that is earlier, since a postponed run's
# `place` is reset to `due` when its keys are computed again.
_FIRST_PLACE_OF_FEW = f"""(
    select case when count(*) < 200 then min(case when due < place then due else place end) else 0 end from (
        select place, due from $runs
        where app = :app and job = jobs.job and state = 'waiting' and {{}} and {_HAS_A_PLACE} limit 200) as few)"""
# For each job under the limit, finds the earliest `place` of the waiting rows whose keys must be computed. There are
# three columns: for rows with no keys, and for rows whose `keyed_by` sorts before and after the job's current one. A
# schedule that a user's transaction has locked is skipped, since nobody can store its key meanwhile.
FIRST_WITHOUT_KEYS = Statement(f"""
    select
        (select place from $runs as runs
         where app = :app and job = jobs.job and state = 'waiting' and keyed_by = '' and limit_key = ''
             and {_HAS_A_PLACE}
             and (kind <> 'schedule' or owner is not null or (
                 select 1 from $runs where id = runs.id and job = runs.job and app = runs.app $keep_as_found) = 1)
         order by place, seq limit 1),
        {_FIRST_PLACE_OF_FEW.format("keyed_by > '' and keyed_by < jobs.keyed_by")},
        {_FIRST_PLACE_OF_FEW.format("keyed_by > jobs.keyed_by")}
    from $jobs as jobs where jobs.app = :app and jobs.limit_name = :limit_name""")
# Locks those of these rows that have no owner and have not ended.
LOCK_FREE = Statement(
    f"select {_ROW_BUT_BODY} from $runs where {AMONG} and owner is null and ended is null $skip_locked"
)
# Ends runs without calling them: those that have expired, are duplicates, or have been superseded.
END_UNRUN = Statement(
    """
    update $runs as runs set state = batch.ending, error = batch.cause, ended = $now, keep = $now + batch.seconds
    from $batch as batch
    where runs.id $among(:ids) and runs.job || '' = :job and runs.app || '' = :app and runs.id = batch.run
        and runs.owner is null and runs.ended is null""",
    batch="run text, ending text, cause text, seconds float8",
)
# The bodies and details of runs, for history. It leaves out large ones.
SMALL_BODIES = Statement(f"select id, body, details from $runs where {AMONG} and length(body) <= 16384")
# Delays runs by giving them a later `place`. `due` is left alone, so that their order can be restored if a deploy makes
# the limit ordered.
POSTPONE = Statement(f"update $runs set place = :place where {AMONG} and owner is null and ended is null")

# Rows that an actor holds

# The fast path, for successes that have no result or progress to store. Returns whether a join waits for each.
SUCCEED = Statement(f"""
    update $runs set
        state = 'succeeded', owner = null, limit_name = null, error = null, ending = null, ended = $now,
        keep = $now + :keep
    where {_OURS} returning awaited""")
# Which of these rows the actor still holds, and whether each has been cancelled.
STILL_HELD = Statement(f"select id, claims, cancelled from $runs where {_OURS}")
# Locks the actor's rows before `CHANGE`. After the id and `claims` come the fields of `Meanwhile`.
LOCK_HELD = Statement(
    f"select id, claims, kind, cancelled, switch + triggers, $now from $runs where {_OURS} $skip_locked"
)
# Writes a `Change` to each row, which must have been locked. Returns whether a join waits for each.
CHANGE = Statement(
    """
    update $runs as runs set
        state = batch.state, place = batch.place, due = batch.due, expires = batch.expires,
        owner = case when batch.state = 'running' then runs.owner end,
        limit_name = case when batch.state = 'running' then runs.limit_name end,
        ended = case when batch.state not in ('waiting', 'parked', 'running') then $now end, keep = $now + batch.keep,
        keyed_by = batch.keyed_by, limit_key = batch.limit_key, once_key = batch.once_key,
        attempt = batch.attempt, turn = batch.turn, alone = batch.alone, lost = batch.lost, ending = batch.ending,
        first_failure = batch.first_failure, record = batch.record, failing = batch.failing, result = batch.result,
        error = coalesce(batch.error, runs.error), progress = coalesce(batch.progress, runs.progress)
    from $batch as batch
    where runs.id $among(:ids) and runs.job || '' = :job and runs.app || '' = :app and runs.id = batch.id
    returning awaited""",
    batch="id text, state text, place float8, due float8, expires float8, keep float8, keyed_by text, limit_key text,"
    " once_key text, attempt integer, turn integer, alone integer, lost integer, ending text, record text,"
    " first_failure float8, failing integer, result text, error text, progress text",
)
DELETE = Statement(f"delete from $runs where {AMONG}")
SHOW_PROGRESS = Statement(
    """
    update $runs as runs set progress = batch.progress from $batch as batch
    where runs.id $among(:ids) and runs.job || '' = :job and runs.app || '' = :app and runs.id = batch.id
        and coalesce(runs.owner, '') = :owner""",
    batch="id text, progress text",
)
# Notes that the current attempt at each of these rows has recorded something new.
NOTE_PROGRESS = Statement(f"update $runs set progressed = turn where {_OURS}")
JOBS_HELD_BY = Statement("select distinct job from $runs where app = :app and owner = :owner")
HELD_BY = Statement(f"select {_ROW_BUT_BODY} from $runs where app = :app and job = :job and owner = :owner")

# Operators

# Cancels the runs that no actor holds.
CANCEL_WAITING = Statement(f"""
    update $runs set state = 'cancelled', cancelled = 1, ended = $now, keep = $now + :keep
    where {AMONG} and {_IS_A_RUN} and owner is null and ended is null
    returning id, keyed_by, limit_key""")
# Flags runs that have not ended as cancelled. The actor that holds such a run sees the flag and stops it.
ASK_TO_STOP = Statement(f"update $runs set cancelled = 1 where {AMONG} and {_IS_A_RUN} and ended is null returning id")
# Those of these runs that are in one of `:states`, and whether each has a wait that has not succeeded.
FIND_ENDED = Statement(f"""
    select id, details, {waits.IS_UNMET} from $runs as runs
    where {AMONG} and {_IS_A_RUN} and state || '' $among(:states)""")
# When a retried run is due. A run that was sent for later, and has never started, keeps its time. Any other is due now,
# even if it was waiting for its next attempt or after a snooze.
_DUE_AGAIN = "case when runs.started is null and runs.attempt = 1 and runs.due > $now then runs.due else $now end"
# Resets runs that have ended, so that they start again at attempt 1. Their keys will be made again.
RETRY = Statement(
    f"""
    update $runs as runs set
        kind = 'run', state = batch.state, details = batch.details, expires = :expires,
        due = {_DUE_AGAIN}, place = {_DUE_AGAIN},
        attempt = 1, turn = runs.turn + 1, lost = 0, cancelled = 0, blocked = 0, pinned = 0, retried = 1,
        keyed_by = '', limit_key = '', once_key = null, ending = null, result = null, error = null, progress = null,
        started = null, ended = null, keep = null
    from $batch as batch
    where runs.id $among(:ids) and runs.job || '' = :job and runs.app || '' = :app and runs.id = batch.id""",
    batch="id text, state text, details text",
)
# Lets runs that have ended be pruned at once. `ended + 0` keeps the planner off the index of ended runs.
DROP = Statement(f"update $runs set keep = 0 where {AMONG} and ended + 0 > 0 returning id")

# Spare lines

# Counts the rows that are due, up to `:most`, and gives the age of the oldest that has not had an attempt.
COUNT_DUE = Statement(f"""
    select count(*), coalesce($now - min(case when attempt = 1 and turn = 0 then sent end), 0) from (
        select sent, attempt, turn from $runs
        where {_WAITING} and keyed_by = :keyed_by and limit_key = '' and place <= $now
        order by place, seq limit :most) as first""")
# Store formats 1 and 2 keep a spare line's retry under the line's name, with its key as its id. `OLD_RETRIES` finds
# such rows, and `MOVE_OLD_RETRIES` moves them to the task that the line feeds.
OLD_RETRIES = Statement(f"select id from $runs where {_WAITING} and kind = 'spare' limit :most $skip_locked")
MOVE_OLD_RETRIES = Statement(
    """
    update $runs as runs set job = :handler, id = batch.new_id from $batch as batch
    where runs.id $among(:ids) and runs.job || '' = :job and runs.app || '' = :app and runs.id = batch.old_id
        and not exists (select 1 from $runs where id = batch.new_id and job = :handler and app = :app)""",
    batch="old_id text, new_id text",
)

# Schedules. An actor computes the next run's time when it claims the row, so a change only has to make the row due. A
# change also raises `switch` or `triggers`. If an actor holds the row, it sees that when it gives the row back, and
# makes the row due itself.

# Assignments that make a schedule due now and clear its keys, unless an actor holds it.
_LOOK_AGAIN = ", ".join(
    f"{column} = case when runs.owner is null then {value} else runs.{column} end"
    for column, value in [
        ("state", "'waiting'"),
        ("due", "$now"),
        ("place", "$now"),
        ("keyed_by", "''"),
        ("limit_key", "''"),
    ]
)
_SCHEDULE = f"{_ONE} and kind || '' = 'schedule'"
# Adds a schedule or changes it. Nothing is written if its rule and arguments are the same. `sent` is when the rule was
# last changed.
PUT_SCHEDULE = Statement(f"""
    insert into $runs as runs (app, job, id, kind, state, body, details, rule, sent, due, place)
    values (:app, :job, :id, 'schedule', 'waiting', :body, :details, :rule, $now, $now, $now)
    on conflict (id, job, app) do update set
        kind = 'schedule', body = excluded.body, details = excluded.details, rule = excluded.rule,
        switch = runs.switch + 1, {_LOOK_AGAIN},
        counted_by = case when runs.body = excluded.body then runs.counted_by else {_CHANGED} end,
        sent = case when runs.kind = 'schedule' and runs.rule = excluded.rule then runs.sent else $now end
    where runs.kind <> 'schedule' or runs.rule <> excluded.rule or runs.body <> excluded.body""")
# Only marks the row as removed, since an actor may be running a slot.
REMOVE_SCHEDULE = Statement(
    f"update $runs set kind = 'removed', paused = 0, switch = switch + 1 where {_SCHEDULE} returning owner, record"
)
PAUSE_SCHEDULE = Statement(
    f"update $runs as runs set switch = switch + 1, paused = :paused, {_LOOK_AGAIN} where {_SCHEDULE} returning 1"
)
TRIGGER_SCHEDULE = Statement(
    f"update $runs as runs set triggers = triggers + 1, {_LOOK_AGAIN} where {_SCHEDULE} returning 1"
)
HAS_SCHEDULES = Statement("select 1 from $runs where app = :app and job = :job and kind = 'schedule' limit 1")

# Joins

# Flags these runs as awaited by a join. Locked rows are skipped.
MARK_AWAITED = Statement("""
    update $runs set awaited = 1 where $row $one_of($rows(
        select $row from $runs where id $among(:ids) and app || '' = :app and awaited = 0 $skip_locked))""")
_STATES = "select id, job, state, awaited, keep is not null from $runs where app || '' = :app"
# The runs with these ids, in any job. The last column tells whether a dead run has been dropped.
STATES = Statement(f"{_STATES} and id $among(:ids)")
# The same, for the ids of runs that have ended, and whose waiting runs have not been updated yet.
ENDED_AND_AWAITED = Statement(f"""
    {_STATES} and id $one_of($rows(
        select id from $runs where app = :app and awaited = 1 and ended is not null limit :most))""")
# Clears the `awaited` flag of the listed runs. Each entry of `:runs` is a job's name, a space and an id.
UNMARK_AWAITED = Statement("""
    update $runs set awaited = 0 where $row $one_of($rows(
        select $row from $runs where id $among(:ids) and app || '' = :app and job || ' ' || id $among(:runs)
        $skip_locked))""")
# Runs that have been retried, and whose waiting runs have not been updated yet.
RETRIED = Statement("select id from $runs where app = :app and retried = 1 limit :most")
UNMARK_RETRIED = Statement("""
    update $runs set retried = 0 where $row $one_of($rows(
        select $row from $runs where id $among(:ids) and app || '' = :app $skip_locked))""")
# Updates runs that wait for other runs, as `join_rules.py` has decided. A row is skipped if its state has changed since
# it was read (`was`), as by a cancel.
CHANGE_WAITERS = Statement(
    """
    update $runs as runs set
        state = batch.state, due = batch.due, place = batch.due, error = batch.error,
        retried = case when batch.retried = 1 then 1 else runs.retried end,
        blocked = case when batch.state = 'dead' then 1 else 0 end,
        ended = case when batch.state = 'dead' then $now end
    from $batch as batch
    where runs.id $among(:ids) and runs.app || '' = :app and runs.id = batch.waiter and runs.job = batch.of_job
        and runs.state = batch.was
    returning job, id""",
    batch="of_job text, waiter text, was text, state text, due float8, error text, retried integer",
)

# Signals

# Locks these runs, unless they are locked already.
LOCK_SIGNALLED = Statement(f"select id, state, keyed_by, limit_key from $runs where {AMONG} $skip_locked")
# Counts a signal in `triggers`. An actor that holds the row sees that when it gives the row back.
COUNT_SIGNAL = Statement(f"update $runs set triggers = triggers + 1 where {AMONG}")
WAKE = Statement(f"""
    update $runs set due = $now, place = case when place < $now then place else $now end
    where {AMONG} and due > $now""")

# Supervisors

# Whether any wait or signal is new, or any run has ended or been retried and its waiting runs have not been updated.
HAS_JOINS = f"""coalesce(
    ({waits.HAS_NEW}),
    ({steps.HAS_NEW_SIGNALS}),
    (select 1 from $runs where app = :app and awaited = 1 and ended is not null limit 1),
    (select 1 from $runs where app = :app and retried = 1 limit 1))"""
_OF_LISTED_JOB = "app = :app and job = jobs.job and state = 'waiting'"
# Which of the listed jobs have work within `:within` seconds. Work is a due row without keys, a limit key that is due
# for a look, or a waiting row whose keys must be computed again after a deploy.
DUE_JOBS = Statement(
    f"""
    select job from (
        select job, coalesce((select keyed_by from $jobs where app = :app and job = batch.job), '') as keyed_by
        from $batch as batch) as jobs
    where (select place from $runs where {_OF_LISTED_JOB} and keyed_by = '' and limit_key = ''
           order by place, seq limit 1) <= $now + :within
        or (select ready from $checks where app = :app and job = jobs.job and keyed_by = jobs.keyed_by
            order by ready, seq limit 1) <= $now + :within
        or (select keyed_by from $runs where {_OF_LISTED_JOB} and keyed_by > '' order by keyed_by limit 1) <> keyed_by
        or (select keyed_by from $runs where {_OF_LISTED_JOB} and keyed_by > '' order by keyed_by desc limit 1)
            <> keyed_by""",
    batch="job text",
)
# Counting goes by pages. `COUNT_...` counts the page after a given row, and `END_OF_...` gives that page's last row.
_NEXT_WAITING = """from $runs where app = :app and state = 'waiting'
    and (job, keyed_by, limit_key, place, seq) > (:job, :keyed_by, :limit_key, :place, :seq)
    order by job, keyed_by, limit_key, place, seq"""
COUNT_WAITING = Statement(f"""
    select job, keyed_by <> '', kind = 'schedule', due <= $now, count(*), $now - min(due)
    from (select job, keyed_by, kind, due {_NEXT_WAITING} limit :most) as page group by 1, 2, 3, 4""")
# Of the same page: for each job and rule, the oldest slot that is due and waits for a limit, and how long ago that was.
HELD_SCHEDULES = Statement(f"""
    select job, rule, min(due), $now - min(due)
    from (select job, keyed_by, kind, due, rule {_NEXT_WAITING} limit :most) as page
    where kind = 'schedule' and keyed_by <> '' and due <= $now group by job, rule order by 3 limit :rules""")
# Of the same page: the schedules that are due and wait for no limit, from the oldest. Those that are alike are one row.
DUE_SCHEDULES = Statement(f"""
    select job, min(id), rule, record, switch, paused, triggers, min(sent), min(due), $now
    from (select job, id, keyed_by, kind, rule, record, switch, paused, triggers, sent, due {_NEXT_WAITING} limit :most
    ) as page where kind = 'schedule' and keyed_by = '' and due <= $now
    group by job, rule, record, switch, paused, triggers order by min(due) limit :rules""")
END_OF_WAITING = Statement(f"select job, keyed_by, limit_key, place, seq {_NEXT_WAITING} limit 1 offset :most - 1")
_NEXT_PARKED = "from $runs where app = :app and state = 'parked' and (job, seq) > (:job, :seq) order by job, seq"
COUNT_PARKED = Statement(f"""
    select job, kind = 'schedule', count(*) from (select job, kind {_NEXT_PARKED} limit :most) as page group by 1, 2""")
END_OF_PARKED = Statement(f"select job, seq {_NEXT_PARKED} limit 1 offset :most - 1")
# By job: the schedules that are not paused and whose last slot has failed.
COUNT_FAILING = Statement("""
    select job, count(*) from (
        select job from $runs where app = :app and failing = 1 and paused = 0 and kind || '' = 'schedule' limit :most
    ) as first group by job""")
# Locks runs whose time to be kept is over. After the job and the id come: whether a join waits for the run, whether it
# is a join itself, when it ended, whether it is dead, and whether it is a spare line's row that has been cancelled or
# superseded, and not dropped. The last column says whether it has entries in the steps table.
TO_PRUNE = Statement("""
    select job, id,
        (select 1 from $waits where awaited = runs.id and app || '' = :app limit 1) is not null,
        (select 1 from $waits where waiter = runs.id and job = runs.job and app = :app limit 1) is not null,
        ended, state = 'dead', kind = 'spare' and state = 'cancelled' and keep > 0,
        (select 1 from $steps where run = runs.id and job = runs.job and app = :app limit 1) is not null
    from $runs as runs where app = :app and ended is not null and pinned = 0 and keep < $now
    order by keep limit :most $skip_locked""")
KEEP_LONGER = Statement(f"update $runs set keep = $now + :seconds where {AMONG}")
# Hides runs from pruning. A run is pinned while another run that waited for it still has a row.
PIN = Statement(f"update $runs set pinned = 1 where {AMONG}")
UNPIN = Statement("update $runs set pinned = 0 where id $among(:ids) and app || '' = :app and pinned = 1")
