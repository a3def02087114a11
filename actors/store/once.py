"""The records by which `current().once(db)` knows that a run has done its work already.

A record is kept until its run can never run again, and then for the job's `keep_keys=`.
"""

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

    The records are kept for `keep` seconds after the time `ended`. `keep` defaults to the job's `keep_keys=`, and
    `ended` to now.
    """
    _ = yield tables.inbox.SETTLE, {"job": job, "runs": list(runs), "keep": keep, "default": KEEP_KEYS, "ended": ended}


def settle(db: Database, job: str, runs: Sequence[str], keep: float | None = None, ended: float | None = None) -> None:
    db.play(settling(job, runs, keep, ended))


def settle_purged(db: Database, job: str, ids: Sequence[str]) -> None:
    """Lets the records of purged messages expire, unless the same run can still run from a row or a dead letter."""
    if over := db.execute(tables.inbox.WITH_NOTHING_LEFT, job=job, runs=list(ids)):
        settle(db, job, [run for (run,) in over])
