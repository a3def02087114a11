"""Tells runs of their new signals.

A sender only adds a signal, so a user's transaction never locks the run. A supervisor then looks at the run under a
lock. If the run waits for that signal, it becomes due. If an actor is running it, the handler may have just looked for
the signal in vain, so the row counts the signal, and `rows.reconciled` makes it due when the actor gives it back. Any
other run finds the signal when it next calls `receive`.
"""

from collections import defaultdict

from actors.store import tables
from actors.store.database import Database
from actors.store.sql import MOST_ROWS
from actors.store.status import ENDINGS


def deliver(db: Database) -> set[str]:
    """Takes one batch of new signals, in the caller's transaction. Returns the jobs that now have a run to start."""
    by_job = defaultdict[str, list[tuple[str, str]]](list)
    for job, id, name in db.execute(tables.steps.NEW_SIGNALS, most=MOST_ROWS):
        by_job[job].append((id, name))
    return {job for job, signals in sorted(by_job.items()) if _deliver_to(db, job, signals)}


def _deliver_to(db: Database, job: str, signals: list[tuple[str, str]]) -> bool:
    """Takes one job's signals, each a run's id and a name. Those of a locked run are left for the next call."""
    ids = sorted({id for id, _ in signals})
    locking = db.queue(tables.runs.LOCK_SIGNALLED, job=job, ids=ids)
    existing = db.queue(tables.runs.STATES, ids=ids)
    with_a_wait = db.execute(tables.steps.AWAITED, job=job, batch=[{"run": id, "name": name} for id, name in signals])
    awaited = {id for id, _ in with_a_wait}
    locked = {id for id, *_ in locking.rows}
    running = [id for id, state, _, _ in locking.rows if state == "running"]
    woken = {id: (keyed_by, key) for id, state, keyed_by, key in locking.rows if state == "waiting" and id in awaited}
    db.queue(tables.runs.COUNT_SIGNAL, job=job, ids=[*running, *woken])
    db.queue(tables.runs.WAKE, job=job, ids=list(woken))
    keys = sorted({(keyed_by, key) for keyed_by, key in woken.values() if keyed_by})
    db.queue(tables.checks.ADD, batch=[{"job": job, "keyed_by": keyed_by, "limit_key": key} for keyed_by, key in keys])
    told = [f"{id}\n{name}" for id, name in signals if id in locked]
    db.queue(tables.steps.MARK_TOLD, job=job, ids=ids, signals=told, newline="\n")
    # While the sender's transaction was open, a run may have been moved to a renamed task, or have been pruned.
    if gone := set(ids) - {id for id, of_job, *_ in existing.rows if of_job == job}:
        for id, of_job, state, *_ in existing.rows:
            if id in gone and state not in ENDINGS:
                db.queue(tables.steps.FOLLOW_RUN, job=job, run=id, to=of_job)
        db.queue(tables.steps.DELETE, job=job, ids=sorted(gone))
    return bool(woken)
