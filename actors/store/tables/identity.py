"""The one row that says which store this is, and the record of the lost stores that it has replaced."""

from actors.store.sql import Statement

FIND = Statement("select id, home from $store")
SET_HOME = Statement("update $store set home = :home")
SET_FIRST_HOME = Statement("update $store set home = :home where home = ''")
# `OIDS` and `SYSTEM_IDENTIFIER` read the numbers that change when a PostgreSQL store is copied: see `Home`. The last
# column of `OIDS` says whether our role may run `SYSTEM_IDENTIFIER`.
OIDS = Statement("""
    select cast((select oid from pg_database where datname = current_database()) as text), cast(tableoid as text),
        has_function_privilege('pg_control_system()', 'execute')
    from $store""")
SYSTEM_IDENTIFIER = Statement("select cast(system_identifier as text) from pg_control_system()")

ADD_LOSS = Statement("""
    insert into $losses (app, id, noticed, acknowledged) values (:app, :id, $now, 0) on conflict do nothing""")
LOSSES = Statement("select id, noticed, acknowledged from $losses where app = :app")
ACKNOWLEDGE = Statement("update $losses set acknowledged = 1 where app = :app and acknowledged = 0 returning 1")
# When `store disarm` was run on this store (0 if never), and whether it replaces a lost store whose loss nobody has
# acknowledged.
FOR_SPARE_LINES = Statement("""
    select disarmed, exists (select 1 from $losses where app = :app and acknowledged = 0) from $store""")

# The statements from here on cover all apps, since a copy is always a copy of the whole store.
COUNT_WORK = Statement("""
    select (select count(*) from $runs where ended is null and kind in ('run', 'spare')),
        (select count(*) from $runs where kind = 'schedule' and paused = 0),
        (select count(*) from $outbox)""")
# Removes all pending work from a copy, pauses its schedules, and gives it a new id. Its history stays.
DISARM = [
    Statement("""
        update $inbox set keep = $now
        where keep is null and (app, job, run) in (select app, job, id from $runs where ended is null)"""),
    Statement("delete from $steps where (run, job, app) in (select id, job, app from $runs where ended is null)"),
    Statement("delete from $runs where ended is null and kind <> 'schedule'"),
    # Clear each schedule's `record` too. An interrupted run or a retry noted there could run in spite of the pause.
    Statement("""
        update $runs set state = 'parked', paused = 1, switch = switch + 1, triggers = 0, record = null, ending = null,
            failing = 0, owner = null, limit_name = null
        where kind = 'schedule'"""),
    Statement("update $runs set awaited = 0, retried = 0, pinned = 0 where awaited + retried + pinned > 0"),
    Statement("update $keys set state = 'free' where state = 'running'"),
    Statement("update $letters set announced = 1 where announced = 0"),
    *(Statement(f"delete from ${table}") for table in ("outbox", "waits", "checks", "holders", "readers", "losses")),
    Statement("update $store set id = :id, disarmed = $now"),
]
