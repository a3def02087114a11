"""The records of `current().once(db)`. One is kept until its run is over for good, and then for `keep_keys=`."""

from collections.abc import Sequence

from actors.store import tables
from actors.store.database import Database
from actors.store.keys import KEEP_KEYS
from actors.store.sql import Script


def add(job: str, mark: str, run: str) -> Script[bool]:
    """Adds a record, and returns whether it is new."""
    return bool((yield tables.inbox.ADD, {"job": job, "mark": mark, "run": run}))


def settling(job: str, runs: Sequence[str], keep: float | None = None, ended: float | None = None) -> Script[None]:
    """A script that lets these runs' records expire, since no retry or replay of the runs will come.

    They are kept for `keep` seconds after `ended`. The defaults are the job's `keep_keys=` in the store, and now.
    """
    _ = yield tables.inbox.SETTLE, {"job": job, "runs": list(runs), "keep": keep, "default": KEEP_KEYS, "ended": ended}


def settle(db: Database, job: str, runs: Sequence[str], keep: float | None = None, ended: float | None = None) -> None:
    db.play(settling(job, runs, keep, ended))


def settle_purged(db: Database, job: str, ids: Sequence[str]) -> None:
    """Settles the records of messages that were purged, unless the run has another copy that can still run."""
    if over := db.execute(tables.inbox.WITH_NOTHING_LEFT, job=job, runs=list(ids)):
        settle(db, job, [run for (run,) in over])
