"""Which process reads a spare line's table or the outbox, and until when. See `actors/store/readers.py`."""

from actors.store.sql import Statement

# Makes us the reader for `:seconds`, and returns a row if it did. That works if we are the reader already, or there is
# none, or the last reader's time is up. An `until` too far in the future was stored before the clock was put back, so
# it counts as expired.
TAKE = Statement("""
    insert into $readers as readers (app, job, owner, until) values (:app, :job, :owner, $now + :seconds)
    on conflict (app, job) do update set owner = excluded.owner, until = excluded.until
    where readers.owner = :owner or readers.until < $now or readers.until > $now + 2 * :seconds
    returning 1""")
GIVE_UP = Statement("delete from $readers where app = :app and job = :job and owner = :owner")
GIVE_UP_ALL = Statement("delete from $readers where app = :app and owner $among(:owners)")
