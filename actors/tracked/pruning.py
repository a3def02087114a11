"""Deletes, in small steps, the runs, keys, records of `once` and remains of limits that are no longer needed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from actors.protocol.specs import JobSpec
from actors.store import keys, once, tables
from actors.store.database import Database
from actors.store.sql import MOST_ROWS
from actors.tracked import terms

_LOCK = "pruning, of all jobs"
_WAITS_AT_ONCE = 5 * MOST_ROWS
_FORGET_LINE = 7 * 86400.0  # after no host has had it for this long
_ASK_AGAIN = 86400.0  # whether a spare line can still come to a row


def steps(db: Database, jobs: Sequence[JobSpec]) -> Iterator[None]:
    """One whole round. `jobs` are the app's, since a key is kept while a spare line could come to its row."""
    note_spare_lines(db, jobs)
    while prune_runs(db):
        yield
    for statement in tables.inbox.PRUNE, tables.rates.PRUNE:
        while len(db.execute(statement, most=MOST_ROWS)) == MOST_ROWS:
            yield
    yield from _prune_keys(db)
    yield from _prune_checks(db)


def note_spare_lines(db: Database, jobs: Sequence[JobSpec]) -> None:
    """Tells other hosts of this release's lines."""
    lines = sorted((job.name, job.handler) for job in jobs if job.handler)
    with db.transaction():
        db.lock(_LOCK)
        db.queue(tables.lines.NOTE, batch=[{"line": line, "job": handler} for line, handler in lines])
        db.queue(tables.lines.FORGET, seconds=_FORGET_LINE)


def prune_runs(db: Database) -> bool:
    """Says whether there may be more.

    A run that another names in `after` is pinned, so that we need not look at it again until that one has gone.

    A spare line's row that was cancelled or superseded has not completed its key. So it stays for as long as the line
    could find it again.
    """
    with db.transaction():
        db.lock(_LOCK)
        of_lines = db.queue(tables.lines.HORIZONS)
        found = db.execute(tables.runs.TO_PRUNE, most=MOST_ROWS)
        horizons: dict[str, float] = dict(of_lines.rows)
        to_keep, to_pin, waiters, to_delete, to_settle = (defaultdict[str, list[str]](list) for _ in range(5))
        last_end = defaultdict[str, float](float)
        for job, id, is_named, has_waits, ended, is_dead, is_cancelled_find in found:
            if is_cancelled_find and job in horizons and ended >= keys.behind_line(horizons[job]):
                to_keep[job].append(id)
            else:
                (to_pin if is_named else waiters if has_waits else to_delete)[job].append(id)
            # A death may have kept us from hearing that its records of `once` can go. A dead run's go with its letter.
            if not (is_named or is_dead):
                to_settle[job].append(id)
                last_end[job] = max(last_end[job], ended)
        for job, ids in to_keep.items():
            db.queue(tables.runs.KEEP_LONGER, job=job, ids=ids, seconds=_ASK_AGAIN)
        for job, ids in to_pin.items():
            db.queue(tables.runs.PIN, job=job, ids=ids)
        for job, ids in waiters.items():
            awaited = db.execute(tables.waits.DELETE, job=job, ids=ids, most=_WAITS_AT_ONCE)
            db.queue(tables.runs.UNPIN, ids=list({id for (id,) in awaited}))
            if len(awaited) < _WAITS_AT_ONCE:
                to_delete[job] += ids
        for job, ids in to_delete.items():
            db.queue(tables.runs.DELETE, job=job, ids=ids)
        for job, ids in to_settle.items():
            once.settle(db, job, ids, ended=last_end[job])
    return len(found) == MOST_ROWS or bool(waiters)


def _prune_keys(db: Database) -> Iterator[None]:
    """Also those of jobs that have been removed, by the terms that they last had."""
    horizons: dict[str, float] = dict(db.execute(tables.lines.HORIZONS))
    job = ""
    while found := db.execute(tables.keys.NEXT_JOB, after=job):
        ((job,),) = found
        ((now,),) = db.execute("select $now")
        before = keys.prune_before(now, terms.of(db, job).keep_keys, [horizons[job]] if job in horizons else [])
        while len(db.execute(tables.keys.PRUNE, job=job, before=before, most=MOST_ROWS)) == MOST_ROWS:
            yield
        yield


def _prune_checks(db: Database) -> Iterator[None]:
    job, keyed_by = "", ""
    while found := db.execute(tables.checks.NEXT_KIND, job=job, keyed_by=keyed_by):
        ((job, keyed_by),) = found
        while len(db.execute(tables.checks.PRUNE, job=job, keyed_by=keyed_by, most=MOST_ROWS)) == MOST_ROWS:
            yield
        yield
