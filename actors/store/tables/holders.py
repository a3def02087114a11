"""The lease of each actor that holds rows or keys.

`beat` counts its renewals. `silent` is for how many seconds supervisors have seen that beat stay the same.
"""

from actors.store.sql import Statement

# SQL from an actor that has died, or that has given up waiting for an answer, can still reach the database. So a claim
# works only while the lease is as it was when the claim was sent.
HAS_LEASE = """exists (
    select 1 from $holders where app = :app and owner = :owner and beat = :beat and dead = 0 and lapsed = 0
    $keep_as_found)"""

# An idle actor lets its lease lapse, and renews it when it has work again.
RENEW = Statement("""
    insert into $holders as holders (app, owner, beat, lease) values (:app, :owner, :beat, :lease)
    on conflict (app, owner) do update set beat = excluded.beat, lapsed = 0, silent = 0
    where holders.beat < excluded.beat""")
ALL = Statement("select owner, beat, lease, silent from $holders where app = :app")
NOTE_SILENCE = Statement(
    """
    update $holders as holders set silent = batch.seconds from $batch as batch
    where holders.$row $one_of($rows(select $row from $holders where app = :app and owner $among(:owners) $skip_locked))
        and holders.owner = batch.owner and holders.beat = batch.beat and holders.silent < batch.seconds""",
    batch="owner text, beat bigint, seconds float8",
)
# A supervisor that knows of the death counts the beat on, so that hosts which know less leave the rows to it.
MARK_DEAD = Statement("update $holders set dead = 1, beat = beat + 1, silent = 0 where app = :app and owner = :owner")
MARK_LAPSED = Statement(
    "update $holders set lapsed = 1 where app = :app and owner = :owner and beat = :beat returning 1"
)
# The same for many. They pass over a lease that is locked, as by a claim that is still being committed.
_FREE = "select $row from $holders where app = :app and owner $among(:owners)"
MARK_ALL_DEAD = Statement(f"""
    update $holders set dead = 1, beat = beat + 1, silent = 0
    where $row $one_of($rows({_FREE} $skip_locked)) returning owner""")
MARK_ALL_LAPSED = Statement(f"""
    update $holders set lapsed = 1
    where $row $one_of($rows({_FREE} and owner || ' ' || beat $among(:leases) $skip_locked)) returning owner""")
EXISTING = Statement("select owner from $holders where app = :app and owner $among(:owners)")
WITH_WORK = Statement("""
    select owner from $runs where app = :app and owner is not null and owner $among(:owners)
    union select owner from $keys where app = :app and state = 'running' and owner $among(:owners)""")
DELETE = Statement("delete from $holders where app = :app and owner $among(:owners)")
