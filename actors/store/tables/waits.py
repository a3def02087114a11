"""Which run waits for which, by `after`. `actors/tracked/joins.py` explains the states."""

from actors.store.sql import Statement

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
DELETE = Statement("""
    delete from $waits where $row $one_of($rows(
        select $row from $waits where waiter $among(:ids) and job = :job and app = :app limit :most))
    returning awaited""")
