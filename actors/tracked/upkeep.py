"""What any host looks out for in an app's store: work that is due, and actors whose leases have lapsed."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from actors.store import presence, tables
from actors.store.database import Database
from actors.store.lease import MARGIN, RENEWAL, Holder, Watch
from actors.store.sql import Statement
from actors.tracked.release import Death, Recall

_STORE_SILENCE_EVERY = 2 * RENEWAL  # so an actor that renews on time causes no write
_FLAGS = Statement(f"""select
    ({tables.outbox.IS_DUE}), ({tables.letters.HAS_UNANNOUNCED}),
    coalesce(({tables.waits.HAS_NEW}), ({tables.runs.HAS_ENDED_AND_AWAITED}), ({tables.runs.HAS_RETRIED})),
    ({tables.terms.HAS_RECHECK})""")


class News(NamedTuple):
    due: list[str]  # the jobs that have work, or will within the time that was asked for
    has_messages: bool = False  # in the outbox
    has_letters: bool = False  # of which the `on_dead` jobs have not been told
    has_joins: bool = False
    has_rechecks: bool = False


def look(db: Database, jobs: Sequence[str], within: float) -> News:
    """It takes one round trip."""
    with db.transaction():
        due = db.queue(tables.runs.DUE_JOBS, batch=[{"job": job} for job in jobs], within=within)
        flags = db.queue(_FLAGS)
    return News([job for (job,) in due.rows], *map(bool, flags.rows[0]))


class Lapses:
    """Finds the actors that have not renewed their lease in time. It has no thread, and no clock of its own."""

    def __init__(self, db: Database, recall: Recall, uptime: Callable[[], float]) -> None:
        self._db, self._recall, self._uptime, self._watch = db, recall, uptime, Watch()
        self._present: set[str] = set()  # at the last look

    def find(self) -> list[Death]:
        asked = self._uptime()
        holders = [Holder(*columns) for columns in self._db.execute(tables.holders.ALL)]
        self._watch.see(holders, self._uptime())
        lapsed = [holder for holder in holders if self._watch.has_lapsed(holder, asked)]
        if not self._db.is_postgres:
            # Its lock must be free at two looks, so that the kernel has had time to kill its children too.
            before = self._present
            self._present = presence.present(self._db.location, [holder.owner for holder in holders])
            lapsed = [holder for holder in lapsed if holder.owner not in before | self._present]
        self._store_silences(holders, asked)
        return [Death(holder.owner, self._recall, vanished=True, lapsed_at=holder.beat) for holder in lapsed]

    def _store_silences(self, holders: list[Holder], asked: float) -> None:
        """For the supervisors that start later."""
        silences = {holder: self._watch.silence(holder, asked) for holder in holders}
        batch = [
            {"owner": holder.owner, "beat": holder.beat, "seconds": seconds}
            for holder, seconds in silences.items()
            if seconds >= holder.silent + _STORE_SILENCE_EVERY and holder.silent <= holder.lease + MARGIN
        ]
        if batch:
            self._db.execute(tables.holders.NOTE_SILENCE, batch=batch, owners=[each["owner"] for each in batch])
