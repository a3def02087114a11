"""Messages that wait for the broker. `made` is when one was first due to leave, and `due` when it is tried next."""

from actors.store.sql import Statement

_MADE = "cast(made * 1000000 as bigint)"  # an integer, since PostgreSQL can be set to round floats
# Matches the rows that `TAKE` returned. `made` must match too, since SQLite gives a deleted row's `seq` to a new row.
_TAKEN = f"""seq $one_of($rows(select seq from $batch as batch))
    and (seq, {_MADE}) in (select seq, made from $batch as batch)"""

ADD = Statement(
    """
    insert into $outbox (app, kind, target, details, body, tries, made, due)
    select :app, :kind, :target, details, $body, :tries, $now + wait, $now + wait from $batch as batch""",
    batch="details text, wait float8, start integer, size integer",
)
# Returns the first rows that are due, up to `:bytes` of bodies, and counts a try for each. `:batch` lists rows to skip,
# since the caller is publishing them already. Rows are picked by `due`, since a cursor over `seq` would miss those that
# commit late.
TAKE = Statement(
    f"""
    update $outbox set tries = tries + 1 where seq $one_of($rows(
        select seq from (
            select seq, size, sum(size) over (rows unbounded preceding) as total from (
                select seq, length(body) as size from $outbox where app = :app and due <= $now
                and seq not in (select held from $batch as batch)
                order by due, seq limit :most $skip_locked) as found) as counted
        where total <= :bytes or total = size))
    returning seq, kind, target, details, body, tries, {_MADE}""",
    batch="held bigint",
)
# Copies an event as a message for one subscriber's queue.
COPY_FOR_QUEUE = Statement(f"""
    insert into $outbox (app, kind, target, details, body, tries, made, due)
    select app, 'task', :queue, details, body, tries, made, due from $outbox where seq = :seq and {_MADE} = :made""")
KEEP_FOR_OTHER_APPS = Statement(f"update $outbox set kind = 'others' where {_TAKEN}", batch="seq bigint, made bigint")
DELETE = Statement(f"delete from $outbox where {_TAKEN}", batch="seq bigint, made bigint")
# Delays rows that the broker has not confirmed. A row keeps its place after its first two tries, so that a lost
# connection does not change the order. Then the delay grows, so that a full queue's messages do not crowd out the
# others. The last term is jitter, which spreads the rows over different batches. Without it, one message that the
# broker forbids would make the same batch fail at every try.
PUT_BACK = Statement(
    f"""
    update $outbox set due = $now + case when tries < 60 then tries else 60 end / 2.0 + seq * tries * 61 % 101 / 100.0
    where tries > 2 and {_TAKEN}""",
    batch="seq bigint, made bigint",
)
MAKE_ALL_DUE = Statement("update $outbox set due = 0 where app = :app")
IS_DUE = "select 1 from $outbox where app = :app and due <= $now order by due, seq limit 1"
# Counts the messages, up to `:most`, and gives the age of the oldest of those.
COUNT = Statement("""
    select count(*), $now - min(made) from (
        select made from $outbox where app = :app order by due, seq limit :most) as first""")
# One page of all apps' rows, with whether each is this app's message for `:queue`.
PAGE = Statement("""
    select seq, app = :app and kind = 'task' and target = :queue from $outbox where seq > :after
    order by seq limit :most""")
PURGE = Statement("""
    delete from $outbox where seq between :first and :last and app || '' = :app and kind = 'task' and target = :queue
    returning details""")
