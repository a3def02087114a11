"""Which run waits for which, by `after`. `actors/tracked/joins.py` explains the states."""

from actors.store.sql import Statement

LOCK = "joins, of all jobs"  # locks are also named after limits, and no limit's name can have a comma

_FIND = "select 1 from $waits where waiter = runs.id and job = runs.job and app = runs.app and state <> 'succeeded'"
# Whether a run has a wait that has not succeeded. Use it in a select from `$runs as runs`.
IS_UNMET = f"({_FIND} limit 1) is not null"

ADD = Statement(
    """
    insert into $waits (app, job, waiter, awaited, place, state)
    select :app, :job, waiter, awaited, place, 'new' from $batch as batch where true on conflict do nothing""",
    batch="waiter text, awaited text, place integer",
)
HAS_NEW = "select 1 from $waits where app = :app and state = 'new' limit 1"
NEW = Statement("select awaited from $waits where app = :app and state = 'new' limit :most")
# Changes up to `:most` waits for these runs from the state `:was` to `:state`. `app || ''` stops the planner from using
# the index of all new waits.
MOVE = Statement("""
    update $waits set state = :state where $row $one_of($rows(
        select $row from $waits where awaited $among(:ids) and state = :was and app || '' = :app limit :most))
    returning job, waiter""")
# Resets these runs' failed waits to 'new', after a retry. The redundant `<> 'succeeded'` matches a partial index.
RENEW_FAILED = Statement("""
    update $waits set state = 'new'
    where waiter $among(:ids) and job = :job and app = :app and state <> 'succeeded' and state = 'failed'""")
# The runs with these ids, for `join_rules.judge`. After the row's own columns come: whether it has a dead letter,
# whether it has a wait that is new or open, the id of a run for which its wait has failed, and the time.
WAITERS = Statement(f"""
    select job, id, state, blocked, keep is not null, details, due, sent, keyed_by, limit_key, error,
        (select 1 from $letters where message_id = runs.id and job = runs.job and app = runs.app limit 1) is not null,
        ({_FIND} and state in ('new', 'open') limit 1) is not null,
        (select awaited from $waits
         where waiter = runs.id and job = runs.job and app = runs.app and state <> 'succeeded' and state = 'failed'
         limit 1),
        $now
    from $runs as runs where id $among(:ids) and app || '' = :app""")
# One page of the runs that waited for one of `:ids` and saw it fail. The last column says whether the waiting run is
# dead for that reason alone, and has not been dropped.
FAILED = Statement("""
    select awaited, waiter, job,
        (select blocked = 1 and keep is null from $runs where id = waits.waiter and job = waits.job and app = :app)
    from (
        select awaited, waiter, job from $waits
        where awaited $among(:ids) and state = 'failed' and app || '' = :app and (awaited, waiter) > (:awaited, :waiter)
        order by awaited, waiter limit :most) as waits
    order by awaited, waiter""")
# Deletes up to `:most` waits of these joins, and returns the runs that they waited for.
DELETE = Statement("""
    delete from $waits where $row $one_of($rows(
        select $row from $waits where waiter $among(:ids) and job = :job and app = :app limit :most))
    returning awaited""")
