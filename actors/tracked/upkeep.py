"""What every supervisor polls an app's store for: work that is due, and actors whose leases have lapsed."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from actors.store import presence, tables
from actors.store.database import Database
from actors.store.lease import MARGIN, RENEWAL, Holder, Watch
from actors.store.sql import Statement
from actors.tracked.release import Death, Recall

_STORE_SILENCE_EVERY = 2 * RENEWAL  # longer than the time between renewals, so a healthy actor causes no write
# The four flags of `News`, in order.
_FLAGS = Statement(f"""select
    ({tables.outbox.IS_DUE}), ({tables.letters.HAS_UNANNOUNCED}),
    {tables.runs.HAS_JOINS},
    ({tables.terms.HAS_RECHECK})""")


class News(NamedTuple):
    """What one poll has found."""

    due: list[str]  # the jobs that have work, or will within the time that was asked for
    has_messages: bool = False  # the outbox has messages that are due
    has_letters: bool = False  # there are dead letters of which the `on_dead` jobs have not been told
    has_joins: bool = False  # `joins.resolve` has work
    has_rechecks: bool = False  # `terms.bring_checks_forward` has work


def look(db: Database, jobs: Sequence[str], within: float) -> News:
    """Polls the store, in one round trip."""
    with db.transaction():
        due = db.queue(tables.runs.DUE_JOBS, batch=[{"job": job} for job in jobs], within=within)
        flags = db.queue(_FLAGS)
    return News([job for (job,) in due.rows], *map(bool, flags.rows[0]))


class Lapses:
    """Finds the actors that have not renewed their lease in time. The caller calls `find` regularly."""

    def __init__(self, db: Database, recall: Recall, uptime: Callable[[], float]) -> None:
        self._db = db
        self._recall = recall
        self._uptime = uptime
        self._watch = Watch()
        self._present: set[str] = set()  # on SQLite: the actors that held their file lock at the last look

    def find(self) -> list[Death]:
        asked = self._uptime()
        holders = [Holder(*columns) for columns in self._db.execute(tables.holders.ALL)]
        self._watch.see(holders, self._uptime())
        lapsed = [holder for holder in holders if self._watch.has_lapsed(holder, asked)]
        if not self._db.is_postgres:
            # A live actor holds a file lock. Count the actor as dead only if its lock is free at two polls in a row, so
            # that the kernel has had time to kill its child processes too.
            before = self._present
            self._present = presence.present(self._db.location, [holder.owner for holder in holders])
            lapsed = [holder for holder in lapsed if holder.owner not in before | self._present]
        self._store_silences(holders, asked)
        return [Death(holder.owner, self._recall, vanished=True, lapsed_at=holder.beat) for holder in lapsed]

    def _store_silences(self, holders: list[Holder], asked: float) -> None:
        """Stores how long each lease has gone unrenewed, so that a supervisor that starts later need not wait anew."""
        silences = {holder: self._watch.silence(holder, asked) for holder in holders}
        batch = [
            {"owner": holder.owner, "beat": holder.beat, "seconds": seconds}
            for holder, seconds in silences.items()
            if seconds >= holder.silent + _STORE_SILENCE_EVERY and holder.silent <= holder.lease + MARGIN
        ]
        if batch:
            self._db.execute(tables.holders.NOTE_SILENCE, batch=batch, owners=[each["owner"] for each in batch])
