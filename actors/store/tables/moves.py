"""The statements that move the rows of a task that was renamed, or is no longer tracked, to another job or a queue."""

from actors.store.sql import Statement
from actors.store.tables.runs import AMONG

SENT_ON = "it was sent on to "  # this and a queue's name form the `error` of a run that was turned into a message
# Whether the job `:to` has a row with the same id already.
_ID_IS_TAKEN = "(:to <> :job and (select 1 from $runs where id = runs.id and job = :to and app = :app) is not null)"
# The id of a run that still waits for this run to end, or null.
_PARKED_WAITER = """(
    select waiter from $waits as waits where awaited = runs.id and app || '' = :app
        and (select state from $runs where id = waits.waiter and job = waits.job and app = :app) = 'parked'
    limit 1)"""
# Rows that no actor holds, and whose ids the other job does not have. The four statements below each lock a batch.
_MOVABLE = f"""select id, length(body) from $runs as runs
    where app = :app and job = :job and owner is null and kind || '' $among(:kinds) and not {_ID_IS_TAKEN}"""
_IN_ORDER = "order by keyed_by, limit_key, place, seq limit :most $skip_locked"

WAITING = Statement(f"{_MOVABLE} and state = 'waiting' {_IN_ORDER}")
NOT_AWAITED = Statement(f"{_MOVABLE} and state = 'waiting' and {_PARKED_WAITER} is null {_IN_ORDER}")
PARKED = Statement(f"{_MOVABLE} and state = 'parked' order by seq limit :most $skip_locked")
DEAD = Statement(
    f"{_MOVABLE} and ended is not null and pinned = 0 and keep is null and state = 'dead' limit :most $skip_locked"
)
# Moves the rows to the job `:to`. A `keyed_by` of 'moved' matches no job's, so that job's actors compute the rows' keys
# again.
RUNS = Statement(f"""
    update $runs set job = :to, keyed_by = case when keyed_by = '' then '' else 'moved' end where {AMONG}
    returning kind, id, record""")
WAITS = Statement("update $waits set job = :to where waiter $among(:ids) and job = :job and app = :app")
# Moves the `once()` records that have no expiry (`keep`) yet, except those that the job `:to` has already.
ONCE_RECORDS = Statement("""
    update $inbox as inbox set job = :to where run $among(:ids) and job = :job and app = :app and keep is null
        and not exists (select 1 from $inbox where mark = inbox.mark and job = :to and app = :app)""")
TO_SEND = Statement(f"""
    select id, state, body, details, sent, attempt, first_failure, turn, due, expires, lifetime, $now from $runs
    where {AMONG} and owner is null order by due, seq""")
# Cancels the rows of runs that have been put in the outbox as messages. It clears `details` too. Otherwise, if the
# message later became a dead letter, that could be mistaken for an obsolete letter of this row.
END_AS_SENT = Statement(f"""
    update $runs set state = 'cancelled', cancelled = 1, blocked = 0, details = null, error = :error, ended = $now,
        keep = $now + :keep
    where {AMONG} and owner is null""")
# Deletes the rows that `END_AS_SENT` has cancelled. If the task is tracked again when the message arrives, the old row
# would otherwise make the message look like a duplicate.
FORGET_SENT = Statement(f"delete from $runs where {AMONG} and state || '' = 'cancelled' and error like '{SENT_ON}%'")
_OF_JOB = f"""select id, kind, state, owner, {_PARKED_WAITER} as waiter, {_ID_IS_TAKEN} as has_twin
    from $runs as runs where app = :app and job = :job"""
# Counts the rows that wait or run, grouped by what may keep them from moving. The last column is the id of a join that
# waits for one of the group's rows.
LEFT = Statement(f"""
    select owner is not null, kind = 'schedule', state = 'parked', has_twin, waiter is not null, count(*), min(waiter)
    from (
        {_OF_JOB} and state = 'waiting' and owner is null and kind <> 'removed'
        union all {_OF_JOB} and state = 'parked' and kind <> 'removed'
        union all {_OF_JOB} and owner is not null) as found
    group by 1, 2, 3, 4, 5""")
SCHEDULES_LEFT = Statement("""
    select id from $runs where app = :app and job = :job and kind = 'schedule' and coalesce(owner, '') = ''
    order by id limit :most""")
