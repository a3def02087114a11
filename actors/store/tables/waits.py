"""Which run waits for which, by `after`. `actors/tracked/joins.py` explains the states."""

from actors.store.sql import Statement

LOCK = "joins, of all jobs"  # no limit has this name, since it has a comma

_FIND = "select 1 from $waits where waiter = runs.id and job = runs.job and app = runs.app and state <> 'succeeded'"
# For a select from `$runs as runs`.
IS_UNMET = f"({_FIND} limit 1) is not null"

ADD = Statement(
    """
    insert into $waits (app, job, waiter, awaited, place, state)
    select :app, :job, waiter, awaited, place, 'new' from $batch as batch where true on conflict do nothing""",
    batch="waiter text, awaited text, place integer",
)
HAS_NEW = "select 1 from $waits where app = :app and state = 'new' limit 1"
NEW = Statement("select awaited from $waits where app = :app and state = 'new' limit :most")
# `app || ''` stops the planner from using the index of all new waits.
MOVE = Statement("""
    update $waits set state = :state where $row $one_of($rows(
        select $row from $waits where awaited $among(:ids) and state = :was and app || '' = :app limit :most))
    returning job, waiter""")
RENEW_FAILED = Statement("""
    update $waits set state = 'new'
    where waiter $among(:ids) and job = :job and app = :app and state <> 'succeeded' and state = 'failed'""")
WAITERS = Statement(f"""
    select job, id, state, blocked, keep is not null, details, due, sent, keyed_by, limit_key, error,
        (select 1 from $letters where message_id = runs.id and job = runs.job and app = runs.app limit 1) is not null,
        ({_FIND} and state in ('new', 'open') limit 1) is not null,
        (select awaited from $waits
         where waiter = runs.id and job = runs.job and app = runs.app and state <> 'succeeded' and state = 'failed'
         limit 1),
        $now
    from $runs as runs where id $among(:ids) and app || '' = :app""")
# One page of the runs whose waits for these have failed. With each: whether it is dead for that reason alone, and has
# not been dropped.
FAILED = Statement("""
    select awaited, waiter, job,
        (select blocked = 1 and keep is null from $runs where id = waits.waiter and job = waits.job and app = :app)
    from (
        select awaited, waiter, job from $waits
        where awaited $among(:ids) and state = 'failed' and app || '' = :app and (awaited, waiter) > (:awaited, :waiter)
        order by awaited, waiter limit :most) as waits
    order by awaited, waiter""")
DELETE = Statement("""
    delete from $waits where $row $one_of($rows(
        select $row from $waits where waiter $among(:ids) and job = :job and app = :app limit :most))
    returning awaited""")
