"""What any host looks out for in an app's store: work that is due, and actors whose leases have lapsed."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from actors.store import presence, tables
from actors.store.database import Database
from actors.store.lease import Watch
from actors.store.sql import Statement
from actors.tracked.release import Death, Recall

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
        holders = self._db.execute(tables.holders.ALL)
        lapsed = self._watch.lapsed(holders, asked, self._uptime())
        if not self._db.is_postgres:
            # Its lock must be free at two looks, so that the kernel has had time to kill its children too.
            before = self._present
            self._present = presence.present(self._db.location, [owner for owner, _, _ in holders])
            lapsed = [(owner, beat) for owner, beat in lapsed if owner not in before | self._present]
        return [Death(owner, self._recall, vanished=True, lapsed_at=beat) for owner, beat in lapsed]
