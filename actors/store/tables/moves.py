"""The statements that move a former tracked task's rows to another job."""

from actors.store.sql import Statement
from actors.store.tables.runs import AMONG

SENT_ON = "it was sent on to "  # and the queue's name: the error of a run that has become a message
# Only rows that no actor holds, and whose ids the other job does not have.
_MOVABLE = """select id, length(body) from $runs as runs
    where app = :app and job = :job and owner is null and kind || '' $among(:kinds)
        and (:to = :job or not exists (select 1 from $runs where id = runs.id and job = :to and app = :app))"""

WAITING = Statement(
    f"{_MOVABLE} and state = 'waiting' order by keyed_by, limit_key, place, seq limit :most $skip_locked"
)
PARKED = Statement(f"{_MOVABLE} and state = 'parked' order by seq limit :most $skip_locked")
DEAD = Statement(
    f"{_MOVABLE} and ended is not null and pinned = 0 and keep is null and state = 'dead' limit :most $skip_locked"
)
# No terms are named 'moved', so the other job's actors make the keys again, and the rows keep their order.
RUNS = Statement(f"""
    update $runs set job = :to, keyed_by = case when keyed_by = '' then '' else 'moved' end where {AMONG}
    returning kind, id, record""")
WAITS = Statement("update $waits set job = :to where waiter $among(:ids) and job = :job and app = :app")
ONCE_RECORDS = Statement("""
    update $inbox as inbox set job = :to where run $among(:ids) and job = :job and app = :app and keep is null
        and not exists (select 1 from $inbox where mark = inbox.mark and job = :to and app = :app)""")
TO_SEND = Statement(f"""
    select id, state, body, details, sent, attempt, turn, due, expires, lifetime, $now from $runs
    where {AMONG} and owner is null order by due, seq""")
# The details go, since they could make the message's own dead letter look like an old one of this row.
END_AS_SENT = Statement(f"""
    update $runs set state = 'cancelled', cancelled = 1, blocked = 0, details = null, error = :error, ended = $now,
        keep = $now + :keep
    where {AMONG} and owner is null""")
# Such a row must not make its own message look like a duplicate, if the task is tracked again when that arrives.
FORGET_SENT = Statement(f"delete from $runs where {AMONG} and state || '' = 'cancelled' and error like '{SENT_ON}%'")
LEFT = Statement("""
    select (select count(*) from $runs where app = :app and job = :job and state = 'waiting' and owner is null)
        + (select count(*) from $runs where app = :app and job = :job and state = 'parked')
        + (select count(*) from $runs where app = :app and job = :job and owner is not null)""")
