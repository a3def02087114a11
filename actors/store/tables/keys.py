"""The keys of `once_per=`. A key is `free`, `running` or `done`. `failed` is when it last became a dead letter."""

from actors.store.sql import Statement
from actors.store.tables.holders import HAS_LEASE

_AMONG = "key $among(:keys) and job = :job and app = :app"

FIND = Statement(f"select key, state, failed from $keys where {_AMONG}")
# Takes the keys that are free or new, and returns those. It filters out keys that are taken before it inserts, since
# `on conflict` would lock their rows. Pass the keys sorted, to avoid deadlocks.
CLAIM = Statement(
    f"""
    insert into $keys as keys (app, job, key, state, owner, failed, changed)
    select :app, :job, batch.key, 'running', :owner, 0, $now from $batch as batch
    where coalesce((select state from $keys where key = batch.key and job = :job and app = :app), 'free') = 'free'
        and {HAS_LEASE}
    on conflict (key, job, app) do update set state = 'running', owner = excluded.owner, changed = excluded.changed
    where keys.state = 'free'
    returning key""",
    batch="key text",
)
COMPLETE = Statement(f"update $keys set state = 'done', changed = $now where {_AMONG}")
# Frees those of these keys that the actor holds. It skips the key of a row that the actor is still running, which is
# freed when that run ends. A row with a known `ending` holds no key. `|| ''` keeps the planner on the primary key.
_FREE = f"""
    update $keys set state = 'free' where {_AMONG} and owner = :owner and state || '' = 'running'
    and key not in (
        select once_key from $runs
        where app = :app and job = :job and owner = :owner and state = 'running' and once_key is not null
            and ending is null)"""
FREE = Statement(_FREE)
FREE_UNDER_LEASE = Statement(f"{_FREE} and {HAS_LEASE}")
# Makes sure that each key has a row for `FAIL` to update.
ADD_MISSING = Statement(
    """
    insert into $keys (app, job, key, state, owner, failed, changed)
    select :app, :job, failing, 'free', '', 0, $now from $batch as batch where true on conflict do nothing""",
    batch="failing text",
)
# Records failures, and returns the keys that get a dead letter. A key that has failed after `since` gets no second one.
FAIL = Statement(
    """
    update $keys as keys set failed = batch.died, changed = $now from $batch as batch
    where keys.key $among(:keys) and keys.job = :job and keys.app = :app
        and keys.key = batch.failing and keys.failed <= batch.since
    returning key""",
    batch="failing text, died float8, since float8",
)
HELD_BY = Statement("select job, key from $keys where app = :app and owner = :owner and state = 'running' limit :most")
# The next job, by name, that has keys which could be pruned.
NEXT_JOB = Statement(
    "select job from $keys where app = :app and job > :after and state <> 'running' order by job limit 1"
)
PRUNE = Statement("""
    delete from $keys where $row $one_of($rows(
        select $row from $keys where app = :app and job = :job and changed < :before and state <> 'running'
        limit :most $skip_locked))
    returning 1""")
