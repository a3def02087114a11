"""Which actor reads a source that one host at a time should read, and until when."""

from actors.store.sql import Statement

TAKE = Statement("""
    insert into $readers as readers (app, job, owner, until) values (:app, :job, :owner, $now + :seconds)
    on conflict (app, job) do update set owner = excluded.owner, until = excluded.until
    where readers.owner = :owner or readers.until < $now or readers.until > $now + 2 * :seconds
    returning 1""")
GIVE_UP = Statement("delete from $readers where app = :app and job = :job and owner = :owner")
GIVE_UP_ALL = Statement("delete from $readers where app = :app and owner $among(:owners)")
