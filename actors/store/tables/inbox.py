"""The records by which `current().once(db)` knows that a run has done its work already.

Once its run cannot run again, a record is "settled": it gets a `keep`, the time after which it may be pruned.
"""

from actors.store.sql import Statement

# Returns a row if the record is new. If another transaction is adding it too, this waits to see whether that commits.
ADD = Statement("""
    insert into $inbox (app, job, mark, run) values (:app, :job, :mark, :run) on conflict do nothing returning 1""")
# Sets when these runs' records may be pruned: after `:keep` seconds, or else the job's `keep_keys`, or else `:default`.
SETTLE = Statement("""
    update $inbox
    set keep = coalesce(:ended, $now)
        + coalesce(:keep, (select keep_keys from $jobs where app = :app and job = :job), :default)
    where $row $one_of($rows(
        select $row from $inbox where run $among(:runs) and job = :job and app = :app and keep is null
        $skip_locked))""")
HAS_UNSETTLED = Statement("select 1 from $inbox where job = :job and app = :app and keep is null limit 1")
# Which of these runs can never run again, but still have records with no expiry. A run can run again if it has a dead
# letter, or a row that has not ended.
WITH_NOTHING_LEFT = Statement("""
    select distinct run from $inbox as inbox where run $among(:runs) and job = :job and app = :app and keep is null
        and (select 1 from $letters where message_id = inbox.run and job = :job and app = :app limit 1) is null
        and (select ended is null from $runs where id = inbox.run and job = :job and app = :app) is not true""")
PRUNE = Statement("""
    delete from $inbox where $row $one_of($rows(
        select $row from $inbox where app = :app and keep < $now limit :most $skip_locked))
    returning 1""")
