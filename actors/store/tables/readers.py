"""Which process reads a spare line's table or the outbox, and until when. See `actors/store/readers.py`."""

from actors.store.sql import Statement

# Returns a row if we are now the reader: we were already, or there was none, or the last reader's time is up. A time
# that lies too far ahead was stored before the clock was put back, and counts as up.
TAKE = Statement("""
    insert into $readers as readers (app, job, owner, until) values (:app, :job, :owner, $now + :seconds)
    on conflict (app, job) do update set owner = excluded.owner, until = excluded.until
    where readers.owner = :owner or readers.until < $now or readers.until > $now + 2 * :seconds
    returning 1""")
GIVE_UP = Statement("delete from $readers where app = :app and job = :job and owner = :owner")
GIVE_UP_ALL = Statement("delete from $readers where app = :app and owner $among(:owners)")
