"""The records of `current().once(db)`. One is kept until its run is over for good, and then for `keep_keys=`."""

from collections.abc import Sequence

from actors.store import tables
from actors.store.database import Database
from actors.store.keys import KEEP_KEYS
from actors.store.sql import Script


def add(job: str, mark: str, run: str) -> Script[bool]:
    """Says whether the record is new."""
    return bool((yield tables.inbox.ADD, {"job": job, "mark": mark, "run": run}))


def settling(job: str, runs: Sequence[str], keep: float | None = None, ended: float | None = None) -> Script[None]:
    """No retry or replay of these runs will come. Without `keep`, the job's terms in the store give it."""
    _ = yield tables.inbox.SETTLE, {"job": job, "runs": list(runs), "keep": keep, "default": KEEP_KEYS, "ended": ended}


def settle(db: Database, job: str, runs: Sequence[str], keep: float | None = None, ended: float | None = None) -> None:
    db.play(settling(job, runs, keep, ended))


def settle_purged(db: Database, job: str, ids: Sequence[str]) -> None:
    """These messages have been dropped. One may have been a second copy of a run that goes on or can be replayed."""
    if over := db.execute(tables.inbox.WITH_NOTHING_LEFT, job=job, runs=list(ids)):
        settle(db, job, [run for (run,) in over])
