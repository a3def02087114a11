"""The actors that hold rows. Each renews one lease for all its rows, and is killed before that lapses."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from actors.protocol.queries import Ending, Findings
from actors.retry import SUCCEEDED
from actors.store.database import Database
from actors.tracked import lanes
from actors.tracked.claimer import write_changes
from actors.tracked.rows import COLUMNS, Change, Row, write

SUSPECT_AFTER = 10  # vanished hosts, after which a run is kept apart from the others that were lost with it
Recall = Callable[[set[int]], Findings]  # what a supervisor knows of the runs with these tokens


class Holder(NamedTuple):
    owner: str
    stamp: int  # random, and new at each renewal
    lease: float


class Terms(NamedTuple):
    """What must be known of a job to give its rows back."""

    keep_runs: float
    sharers: Sequence[str]


def renew(db: Database, app: str, owner: str, lease: float) -> None:
    db.execute(
        "insert into perennial_holders (app, owner, beat, lease) values (?, ?, ?, ?)"
        " on conflict (app, owner) do update set beat = excluded.beat",
        *(app, owner, int.from_bytes(os.urandom(7)), lease),
    )


def look(db: Database, app: str) -> list[Holder]:
    return [Holder(*row) for row in db.execute("select owner, beat, lease from perennial_holders where app = ?", app)]


def release(
    db: Database,
    app: str,
    owner: str,
    jobs: Mapping[str, Terms],
    recall: Recall,
    *,
    vanished: bool = False,
    lapsed: Holder | None = None,
) -> list[str]:
    """Gives back the rows of an actor that is dead, or whose `lapsed` lease shows that. Gives their jobs.

    It has `vanished` if its death is not being reported by its own supervisor, as is so after any lapse.
    """
    vanished |= lapsed is not None
    with db.transaction():
        still = f" and beat = {lapsed.stamp}" if lapsed else ""
        gone = db.execute(f"delete from perennial_holders where app = ? and owner = ?{still} returning 1", app, owner)
        if lapsed and not gone:
            return []
        held = "app = ? and state = 'running' and owner = ?"
        names = [job for (job,) in db.execute(f"select distinct job from perennial_runs where {held}", app, owner)]
        terms = {job: jobs.get(job, Terms(86400, ())) for job in names}
        for lock in sorted({lanes.lock_of(app, terms[job].sharers or [job]) for job in names}):
            db.lock(lock)
        for job in names:
            values = app, owner, job
            if vanished:
                db.execute(f"update perennial_runs set lost = lost + 1 where {held} and job = ?", *values)
            rows = [
                Row(*row)
                for row in db.execute(f"select {COLUMNS} from perennial_runs where {held} and job = ?", *values)
            ]
            known = recall({row.token for row in rows})
            changes = [after_death(row, known, terms[job].keep_runs, vanished) for row in rows]
            write_changes(db, app, job, owner, changes)
            lanes.reopen(db, app, terms[job].sharers or [job], {row.key for row in rows if row.key is not None})
    return names


def after_death(row: Row, known: Findings, keep_runs: float, vanished: bool) -> Change:
    """The next holder finds in the row what task rule 4 has it ask for."""
    change = row.unchanged()
    if row.token in known.finished and row.rule is None:
        change.state, change.ending, change.keep = "succeeded", None, keep_runs
    elif row.token in known.finished:
        change.ending = write(Ending(SUCCEEDED, row.due, row.id, logged=True))
    else:
        change.ending = write(known.ended[row.token]) if row.token in known.ended else row.ending
        change.alone |= row.token in known.alone
        if vanished and row.lost >= SUSPECT_AFTER:
            change.alone, change.due = 1, row.due + row.token % 1000 / 100
    return change
