"""Deletes, in small steps, the old runs, `once_per=` keys, `once()` records, and rows that limits have left behind."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from actors.protocol.specs import JobSpec
from actors.store import keys, once, tables
from actors.store.database import Database
from actors.store.sql import MOST_ROWS
from actors.tracked import terms

_LOCK = "pruning, of all jobs"
_PARTS_AT_ONCE = 5 * MOST_ROWS  # the most waits, or steps, that one statement deletes
_FORGET_LINE = 7 * 86400.0  # seconds until a spare line that no host runs stops holding back the pruning
_ASK_AGAIN = 86400.0  # extra seconds to keep a run's row while a spare line could add the same work again


def steps(db: Database, jobs: Sequence[JobSpec]) -> Iterator[None]:
    """One whole round of pruning, which yields between its steps.

    `jobs` are the app's jobs, which show its spare lines. A spare line scans the user's table for work, so a
    `once_per=` key must be kept while the line could still read that work and run it again.
    """
    note_spare_lines(db, jobs)
    while prune_runs(db):
        yield
    for statement in tables.inbox.PRUNE, tables.rates.PRUNE:
        while len(db.execute(statement, most=MOST_ROWS)) == MOST_ROWS:
            yield
    yield from _prune_keys(db)
    yield from _prune_checks(db)


def note_spare_lines(db: Database, jobs: Sequence[JobSpec]) -> None:
    """Records this release's spare lines, so that hosts on other releases do not prune what those lines need."""
    lines = sorted((job.name, job.handler) for job in jobs if job.handler)
    with db.transaction():
        db.lock(_LOCK)
        db.queue(tables.lines.NOTE, batch=[{"line": line, "job": handler} for line, handler in lines])
        db.queue(tables.lines.FORGET, seconds=_FORGET_LINE)


def prune_runs(db: Database) -> bool:
    """Deletes one batch of runs whose time to be kept is over. Returns whether there may be more.

    A run that another run names in `after` is pinned instead: pruning skips it until that other run is deleted.

    A cancelled or superseded run from a spare line is kept for as long as the line could read the user's row again. Its
    `once_per=` key is not marked as done, so only the run's row stops the line from adding the work again.

    A spare line's row that was cancelled or superseded has not completed its key, so the line would add it again. Such
    a row is kept for as long as the line could find it.
    """
    with db.transaction():
        db.lock(_LOCK)
        of_lines = db.queue(tables.lines.HORIZONS)
        found = db.execute(tables.runs.TO_PRUNE, most=MOST_ROWS)
        horizons: dict[str, float] = dict(of_lines.rows)
        to_keep, to_pin, waiters, to_delete, to_settle, with_steps = (
            defaultdict[str, list[str]](list) for _ in range(6)
        )
        last_end = defaultdict[str, float](float)
        for job, id, is_named, has_waits, ended, is_dead, is_cancelled_find, has_steps in found:
            if is_cancelled_find and job in horizons and ended >= keys.behind_line(horizons[job]):
                to_keep[job].append(id)
            elif has_steps and not is_named:
                with_steps[job].append(id)
            else:
                (to_pin if is_named else waiters if has_waits else to_delete)[job].append(id)
            # Let the run's records of `once` expire, in case its actor died before it could do that. A dead run's
            # records are left until its dead letter goes.
            if not (is_named or is_dead):
                to_settle[job].append(id)
                last_end[job] = max(last_end[job], ended)
        for job, ids in to_keep.items():
            db.queue(tables.runs.KEEP_LONGER, job=job, ids=ids, seconds=_ASK_AGAIN)
        for job, ids in to_pin.items():
            db.queue(tables.runs.PIN, job=job, ids=ids)
        for job, ids in with_steps.items():
            if len(db.execute(tables.steps.DELETE_SOME, job=job, ids=ids, most=_PARTS_AT_ONCE)) < _PARTS_AT_ONCE:
                waiters[job] += ids
        for job, ids in waiters.items():
            awaited = db.execute(tables.waits.DELETE, job=job, ids=ids, most=_PARTS_AT_ONCE)
            db.queue(tables.runs.UNPIN, ids=list({id for (id,) in awaited}))
            if len(awaited) < _PARTS_AT_ONCE:
                to_delete[job] += ids
        for job, ids in to_delete.items():
            db.queue(tables.runs.DELETE, job=job, ids=ids)
        for job, ids in to_settle.items():
            once.settle(db, job, ids, ended=last_end[job])
    return len(found) == MOST_ROWS or bool(waiters or with_steps)


def _prune_keys(db: Database) -> Iterator[None]:
    """Deletes old once keys, job by job. A job that has been removed is pruned by the terms that it last had."""
    horizons: dict[str, float] = dict(db.execute(tables.lines.HORIZONS))
    job = ""
    while True:
        found = db.execute(tables.keys.NEXT_JOB, after=job)
        if not found:
            return
        ((job,),) = found
        ((now,),) = db.execute("select $now")
        before = keys.prune_before(now, terms.of(db, job).keep_keys, [horizons[job]] if job in horizons else [])
        while len(db.execute(tables.keys.PRUNE, job=job, before=before, most=MOST_ROWS)) == MOST_ROWS:
            yield
        yield


def _prune_checks(db: Database) -> Iterator[None]:
    """Deletes the checks (reminders to look at a limit key) whose keys were computed under options no longer in use."""
    job, keyed_by = "", ""
    while True:
        found = db.execute(tables.checks.NEXT_KIND, job=job, keyed_by=keyed_by)
        if not found:
            return
        ((job, keyed_by),) = found
        while len(db.execute(tables.checks.PRUNE, job=job, keyed_by=keyed_by, most=MOST_ROWS)) == MOST_ROWS:
            yield
        yield
