"""The statements on the store's tables, with one module for each table. `actors/store/sql.py` explains their words."""

from actors.store.tables import (
    checks,
    cursors,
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
    terms,
    waits,
)

__all__ = [
    "checks", "cursors", "holders", "identity", "inbox", "keys", "letters", "lines", "listings", "moves", "outbox",
    "rates", "readers", "runs", "terms", "waits",
]  # fmt: skip
