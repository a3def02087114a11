"""What any host does for an app's store: finding work that is due, freeing the rows of the dead, and pruning."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from actors.store.database import Database
from actors.store.keys import Watch
from actors.store.sql import listed
from actors.tracked import holders, joins, outbox
from actors.tracked.claimer import FIRST_DUE, FIRST_READY
from actors.tracked.holders import Recall, Terms

PRUNED_AT_ONCE = 5000
_HAS_WORK = f"{FIRST_DUE} <= NOW + ? or {FIRST_READY} <= NOW + ?".replace("job = ?", "job = name")


class News(NamedTuple):
    due: list[str]  # the jobs that have work, or will within the time that was asked for
    has_mail: bool  # in the outbox
    has_joins: bool
    has_holders: bool


class Upkeep:
    """It has no thread, and no clock of its own."""

    def __init__(self, db: Database, app: str) -> None:
        self._db, self._app = db, app
        self._watches: dict[float, Watch] = {}  # by the length of the lease

    def look(self, jobs: Sequence[str], within: float) -> News:
        db, app = self._db, self._app
        ((has_mail, has_joins, has_holders),) = db.execute(
            f"select exists (select 1 from {outbox.DUE}),"
            f" exists (select 1 from {joins.NEW_WAITS}) or exists (select 1 from {joins.ENDED}),"
            " exists (select 1 from perennial_holders where app = ?)",
            *[app] * 4,
        )
        due = jobs and db.execute(
            f"select name from {db.table_of({'name': 'text'})} as jobs where {_HAS_WORK}",
            *(listed({"name": job} for job in jobs), app, within, app, within),
        )
        return News([job for (job,) in due or ()], bool(has_mail), bool(has_joins), bool(has_holders))

    def release_lapsed(self, jobs: Mapping[str, Terms], recall: Recall, uptime: Callable[[], float]) -> list[str]:
        """Gives the jobs whose rows it has freed."""
        freed, asked, found, now = list[str](), uptime(), holders.look(self._db, self._app), uptime()
        for holder in found:
            watch = self._watches.setdefault(holder.lease, Watch(holder.lease))
            if watch.has_lapsed(holder.owner, holder.stamp, asked, now):
                freed += holders.release(self._db, self._app, holder.owner, jobs, recall, lapsed=holder)
        return freed

    def prune(self) -> bool:
        """Says whether there is more to prune."""
        db, app = self._db, self._app
        needed = "select 1 from perennial_waits where awaited = old.id and app = old.app"
        with db.transaction():
            runs = db.execute(
                "delete from perennial_runs where ROWID IN_ROWS(select ROWID from perennial_runs as old where app = ?"
                f" and ended is not null and keep < NOW and not exists ({needed}) limit ? SKIP_LOCKED))"
                " returning job, id, details",
                *(app, PRUNED_AT_ONCE),
            )
            for job, id, details in runs:
                if details and '"after"' in details:
                    db.execute("delete from perennial_waits where waiter = ? and job = ? and app = ?", id, job, app)
        most = len(runs)
        for table in "perennial_inbox", "perennial_paces":
            pruned = db.execute(
                f"delete from {table} where ROWID IN_ROWS(select ROWID from {table} where app = ? and keep < NOW"
                " limit ? SKIP_LOCKED)) returning 1",
                *(app, PRUNED_AT_ONCE),
            )
            most = max(most, len(pruned))
        return most == PRUNED_AT_ONCE
