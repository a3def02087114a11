"""For each key of a limit: its latest start under a rate, and until when a handler has held the key back."""

from actors.store.sql import Statement

_LONGER_KEEP = "keep = case when excluded.keep > rates.keep then excluded.keep else rates.keep end"

FIND = Statement("""
    select limit_key, last, booked, held from $rates
    where limit_key $among(:keys) and name = :limit_name and app || '' = :app""")
SET_LAST = Statement(
    f"""
    insert into $rates as rates (app, name, limit_key, last, booked, held, keep)
    select :app, :limit_name, limit_key, last, $now, 0, last + :interval from $batch as batch where true
    on conflict (limit_key, name, app) do update set last = excluded.last, booked = $now, {_LONGER_KEEP}""",
    batch="limit_key text, last float8",
)
# Gives a reserved but unused start back to the rate limit, unless the key has had another start since.
GIVE_BACK = Statement(
    """
    update $rates as rates set last = batch.before from $batch as batch
    where rates.limit_key $among(:keys) and rates.name = :limit_name and rates.app || '' = :app
        and rates.limit_key = batch.limit_key and rates.last = batch.after""",
    batch="limit_key text, before float8, after float8",
)
# Lets no run of this key start for `:seconds`. If the key is held back for longer already, that time stays.
HOLD_BACK = Statement(f"""
    insert into $rates as rates (app, name, limit_key, last, held, keep)
    values (:app, :limit_name, :limit_key, 0, $now + :seconds, $now + :seconds)
    on conflict (limit_key, name, app) do update set
        held = case when excluded.held > rates.held then excluded.held else rates.held end, {_LONGER_KEEP}""")
PRUNE = Statement("""
    delete from $rates where $row $one_of($rows(
        select $row from $rates where app = :app and keep < $now limit :most $skip_locked))
    returning 1""")
