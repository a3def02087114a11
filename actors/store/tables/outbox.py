"""Messages that wait for the broker. `made` is when one was first due to leave, and `due` when it is tried next."""

from actors.store.sql import Statement

_MADE = "cast(made * 1000000 as bigint)"  # a whole number, since PostgreSQL can be set to round floats
# `made` must match too: a row may have been deleted since, and SQLite then gives its `seq` to a new one.
_TAKEN = f"""seq $one_of($rows(select seq from $batch as batch))
    and (seq, {_MADE}) in (select seq, made from $batch as batch)"""

ADD = Statement(
    """
    insert into $outbox (app, kind, target, details, body, tries, made, due)
    select :app, :kind, :target, details, $body, :tries, $now + wait, $now + wait from $batch as batch""",
    batch="details text, wait float8, start integer, size integer",
)
# By time, and not by a cursor over `seq`, which is not in the order of the commits.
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
COPY_FOR_QUEUE = Statement(f"""
    insert into $outbox (app, kind, target, details, body, tries, made, due)
    select app, 'task', :queue, details, body, tries, made, due from $outbox where seq = :seq and {_MADE} = :made""")
KEEP_FOR_OTHER_APPS = Statement(f"update $outbox set kind = 'others' where {_TAKEN}", batch="seq bigint, made bigint")
DELETE = Statement(f"delete from $outbox where {_TAKEN}", batch="seq bigint, made bigint")
# After its first two tries a row keeps its place, so that a lost connection changes no order. Then the waits grow, so
# that a full queue's messages do not crowd out the others. They also differ, to part a row from one that the broker
# forbids, which takes along all that are published with it.
PUT_BACK = Statement(
    f"""
    update $outbox set due = $now + case when tries < 60 then tries else 60 end / 2.0 + seq * tries * 61 % 101 / 100.0
    where tries > 2 and {_TAKEN}""",
    batch="seq bigint, made bigint",
)
MAKE_ALL_DUE = Statement("update $outbox set due = 0 where app = :app")
IS_DUE = "select 1 from $outbox where app = :app and due <= $now order by due, seq limit 1"
COUNT = Statement("""
    select count(*), $now - min(made) from (
        select made from $outbox where app = :app order by due, seq limit :most) as first""")
# One page, with whether each message is for a certain queue.
PAGE = Statement("""
    select seq, app = :app and kind = 'task' and target = :queue from $outbox where seq > :after
    order by seq limit :most""")
PURGE = Statement("""
    delete from $outbox where seq between :first and :last and app || '' = :app and kind = 'task' and target = :queue
    returning details""")
