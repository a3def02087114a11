"""A check is a row that says when to look at one key of a limit. Every key that has waiting runs has at least one.

Senders and endings only add checks, so they need no lock, and a user's transaction blocks nobody. A claim deletes a
key's checks, starts the runs that may start, and adds a check for the next look.
"""

from actors.store.sql import Statement
from actors.store.tables.holders import HAS_LEASE
from actors.store.tables.terms import ARE_OURS

_OF_JOB = "app = :app and job = :job and keyed_by = :keyed_by"

# A check that has no `ready` is due now.
ADD = Statement(
    """
    insert into $checks (app, job, keyed_by, limit_key, ready)
    select :app, job, keyed_by, limit_key, coalesce(ready, $now) from $batch as batch""",
    batch="job text, keyed_by text, limit_key text, ready float8",
)
# Wakes the runs that wait for these keys, after a run has ended. It adds a check for each job under the limit that has
# such runs, and returns those jobs. A job whose check of the key is over a second overdue is paused or busy, and gets
# no new one. Here and below, `app || ''` stops the planner from using the index by time, which would scan every key.
ADD_FOR_WAITING = Statement(
    """
    insert into $checks (app, job, keyed_by, limit_key, ready)
    select :app, jobs.job, jobs.keyed_by, batch.limit_key, $now from $jobs as jobs cross join $batch as batch
    where jobs.app = :app and jobs.keyed_by <> ''
        and jobs.limit_name = (select limit_name from $jobs where app = :app and job = :job)
        and (select 1 from $runs
             where app = :app and job = jobs.job and keyed_by = jobs.keyed_by and limit_key = batch.limit_key
                 and state = 'waiting'
             order by place, seq limit 1) is not null
        and (select 1 from $checks
             where limit_key = batch.limit_key and job = jobs.job and app || '' = :app and keyed_by = jobs.keyed_by
                 and ready < $now - 1
             limit 1) is null
    returning job""",
    batch="limit_key text",
)
_DUE = f"select limit_key from $checks where {_OF_JOB} and ready <= $now order by ready, seq limit :keys"
# Deletes and returns the first checks that are due, with other checks of the same keys. It takes nothing unless this
# actor's lease is valid and its terms (limit and key options) match those in the store.
TAKE = Statement(f"""
    delete from $checks where seq $one_of($rows(
        select seq from (
            select seq from $checks where {_OF_JOB} and ready <= $now order by ready, seq limit :keys) as first
        union all
        select seq from (
            select seq from $checks
            where limit_key $one_of($rows({_DUE})) and job = :job and app || '' = :app and keyed_by = :keyed_by
            limit :most) as others))
        and {HAS_LEASE} and {ARE_OURS}
    returning limit_key, ready, seq""")
FIRST = Statement(f"select ready from $checks where {_OF_JOB} order by ready, seq limit 1")
# After a deploy has changed a limit, `OLDER` pages through the checks from the newest, and `BRING_FORWARD` makes them
# due now.
OLDER = Statement("select seq from $checks where seq <= :through order by seq desc limit :most")
BRING_FORWARD = Statement("""
    update $checks set ready = $now
    where seq between :least and :through and app || '' = :app and job = :job and ready > $now""")
# Deletes the checks whose keys were computed under options (`keyed_by`) that the job no longer has. They stay while any
# waiting run has such keys, in case the deploy is rolled back.
PRUNE = Statement("""
    delete from $checks where $row $one_of($rows(
        select $row from $checks where app = :app and job = :job and keyed_by = :keyed_by limit :most $skip_locked))
        and not exists (select 1 from $jobs where app = :app and job = :job and keyed_by = :keyed_by)
        and (select 1 from $runs where app = :app and job = :job and keyed_by = :keyed_by and state = 'waiting'
             limit 1) is null
    returning 1""")
# The next pair of job and `keyed_by` that has checks.
NEXT_KIND = Statement("""
    select job, keyed_by from $checks where app = :app and (job, keyed_by) > (:job, :keyed_by)
    order by job, keyed_by limit 1""")
