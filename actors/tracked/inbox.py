"""The records of `current().once(db)`. One is kept for good until its run has succeeded, and then for `keep_keys=`."""

from collections.abc import Sequence

from actors.store.database import Database
from actors.store.sql import Script, listed


def add(app: str, job: str, mark: str) -> Script[bool]:
    """Whether it is new. If another transaction is adding it, this waits to see whether that commits."""
    rows = yield (
        "insert into perennial_inbox (app, job, mark) values (?, ?, ?) on conflict do nothing returning 1",
        (app, job, mark),
    )
    return bool(rows)


def settle(db: Database, app: str, job: str, marks: Sequence[str], keep: float) -> None:
    db.execute(
        "update perennial_inbox set keep = NOW + ? where mark IN_LIST and job = ? and app = ?",
        *(keep, listed(marks), job, app),
    )
