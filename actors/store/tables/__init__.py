"""The SQL statements on the store's tables, with one module for each table.

`actors/store/sql.py` explains the words that begin with `$`, and docs/reference/formats.md describes the tables.
Three idioms recur:

`app || '' = :app` means `app = :app`, but no index can serve it. It steers the planner away from an index that begins
with that column, and towards the one that the statement was written for.

`(select 1 ... limit 1) is null` means `not exists (...)`, but PostgreSQL cannot turn it into a join that scans.

`where true` before `on conflict` is there only because SQLite cannot parse the statement otherwise.
"""

from actors.store.tables import (
    checks,
    cursors,
    history,
    holders,
    identity,
    inbox,
    keys,
    letters,
    lines,
    listings,
    moves,
    outbox,
    rates,
    readers,
    runs,
    steps,
    terms,
    waits,
)

__all__ = [
    "checks", "cursors", "history", "holders", "identity", "inbox", "keys", "letters", "lines", "listings", "moves",
    "outbox", "rates", "readers", "runs", "steps", "terms", "waits",
]  # fmt: skip
