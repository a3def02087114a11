"""The records of `current().once(db)`. One has no `keep` until its run can no longer be retried or replayed."""

from actors.store.sql import Statement

# If another transaction is adding the same record, this waits to see whether that commits.
ADD = Statement("""
    insert into $inbox (app, job, mark, run) values (:app, :job, :mark, :run) on conflict do nothing returning 1""")
SETTLE = Statement("""
    update $inbox
    set keep = coalesce(:ended, $now)
        + coalesce(:keep, (select keep_keys from $jobs where app = :app and job = :job), :default)
    where $row $one_of($rows(
        select $row from $inbox where run $among(:runs) and job = :job and app = :app and keep is null
        $skip_locked))""")
PRUNE = Statement("""
    delete from $inbox where $row $one_of($rows(
        select $row from $inbox where app = :app and keep < $now limit :most $skip_locked))
    returning 1""")
