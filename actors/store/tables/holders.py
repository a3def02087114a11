"""The lease of each actor that holds rows or keys.

`beat` counts the lease's renewals. `silent` is for how many seconds supervisors have seen the same beat.
"""

from actors.store.sql import Statement

# A condition for claims. SQL from an actor that has died, or that has given up waiting for an answer, can still reach
# the database. So a claim works only while the lease is as it was when the claim was sent.
HAS_LEASE = """exists (
    select 1 from $holders where app = :app and owner = :owner and beat = :beat and dead = 0 and lapsed = 0
    $keep_as_found)"""

# Adds the lease or renews it. An idle actor lets its lease lapse, and renews it when it has work again. A renewal that
# arrives after a later one does nothing.
RENEW = Statement("""
    insert into $holders as holders (app, owner, beat, lease) values (:app, :owner, :beat, :lease)
    on conflict (app, owner) do update set beat = excluded.beat, lapsed = 0, silent = 0
    where holders.beat < excluded.beat""")
ALL = Statement("select owner, beat, lease, silent from $holders where app = :app")
# Stores for how long each lease has gone unrenewed (`silent`), unless it has been renewed since it was read.
NOTE_SILENCE = Statement(
    """
    update $holders as holders set silent = batch.seconds from $batch as batch
    where holders.$row $one_of($rows(select $row from $holders where app = :app and owner $among(:owners) $skip_locked))
        and holders.owner = batch.owner and holders.beat = batch.beat and holders.silent < batch.seconds""",
    batch="owner text, beat bigint, seconds float8",
)
# Marks the lease of an actor that its own supervisor has seen die. Raising `beat` looks like a renewal to other hosts.
# They therefore leave the actor's rows to this supervisor, which knows how the runs ended.
MARK_DEAD = Statement("update $holders set dead = 1, beat = beat + 1, silent = 0 where app = :app and owner = :owner")
# Marks a lease as lapsed. Returns no row if the lease has been renewed or deleted since `:beat` was read.
MARK_LAPSED = Statement(
    "update $holders set lapsed = 1 where app = :app and owner = :owner and beat = :beat returning 1"
)
# `MARK_ALL_DEAD` and `MARK_ALL_LAPSED` mark many leases at once. They skip a lease that is locked, as by a claim that
# is still being committed.
_FREE = "select $row from $holders where app = :app and owner $among(:owners)"
MARK_ALL_DEAD = Statement(f"""
    update $holders set dead = 1, beat = beat + 1, silent = 0
    where $row $one_of($rows({_FREE} $skip_locked)) returning owner""")
# Each entry of `:leases` is an owner, a space and a beat.
MARK_ALL_LAPSED = Statement(f"""
    update $holders set lapsed = 1
    where $row $one_of($rows({_FREE} and owner || ' ' || beat $among(:leases) $skip_locked)) returning owner""")
EXISTING = Statement("select owner from $holders where app = :app and owner $among(:owners)")
# Which of these actors hold a row or a once key.
WITH_WORK = Statement("""
    select owner from $runs where app = :app and owner is not null and owner $among(:owners)
    union select owner from $keys where app = :app and state = 'running' and owner $among(:owners)""")
DELETE = Statement("delete from $holders where app = :app and owner $among(:owners)")
