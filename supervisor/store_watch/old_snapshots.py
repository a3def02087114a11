"""Finds a long transaction that keeps PostgreSQL from vacuuming our dead rows, which makes every claim slower."""

from typing import NamedTuple

from actors.durations import show
from actors.store.database import Database
from actors.store.sql import Statement

HELD_FOR = 30.0
DEAD_ROWS = 20_000

# `xact_start` is null for another user's session, unless we may read all statistics. So we also time it ourselves.
# `datname` is null for the session that serves a standby.
_OLDEST = Statement("""
    select pid, cast(coalesce(backend_xmin, backend_xid) as text), usename, application_name,
        date_part('epoch', clock_timestamp() - xact_start),
        (select sum(pg_stat_get_dead_tuples(cast(:schema || '.perennial_' || name as regclass)))
         from unnest(array['runs', 'checks', 'outbox']) as name)
    from pg_stat_activity
    where coalesce(datname, current_database()) = current_database() and usename is not null and pid <> pg_backend_pid()
        and coalesce(backend_xmin, backend_xid) is not null and coalesce(query, '') !~* '^(auto)?vacuum'
    order by greatest(age(backend_xmin), age(backend_xid)) desc limit 1""")


class _Seen(NamedTuple):
    pid: int
    horizon: str  # the id of the oldest transaction whose rows the session may still need
    since: float


class OldSnapshots:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._seen: _Seen | None = None

    def check(self, now: float) -> str:
        """Returns a warning if one transaction has long kept many dead rows from being vacuumed, or else ""."""
        found = self._db.execute(_OLDEST, schema=self._db.dialect.schema) if self._db.is_postgres else []
        if not found:
            return ""
        ((pid, horizon, user, program, age, dead_rows),) = found
        if not self._seen or self._seen[:2] != (pid, horizon):
            self._seen = _Seen(pid, horizon, now)
        held_for = max(age or 0, now - self._seen.since)
        if held_for < HELD_FOR or dead_rows < DEAD_ROWS:
            return ""
        return (
            f"PostgreSQL's session {pid} ({program or 'no name'}, as {user}) has held a snapshot for"
            f" {show(round(held_for))}, so {int(dead_rows):,} old rows cannot be vacuumed, and runs get slower. Let it"
            f" finish, or end it with `select pg_terminate_backend({pid})`"
        )
