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


def steps(db: Database, jobs: Sequence[JobSpec]) -> Iterator[None]:
    """One whole round. `jobs` are the app's, since a key is kept while a spare line could come to its row."""
    while prune_runs(db):
        yield
    for statement in tables.inbox.PRUNE, tables.rates.PRUNE:
        while len(db.execute(statement, most=MOST_ROWS)) == MOST_ROWS:
            yield
    yield from _prune_keys(db, jobs)
    yield from _prune_checks(db)


def prune_runs(db: Database) -> bool:
    """Says whether there may be more.

    A run that another names in `after` is pinned, so that we need not look at it again until that one has gone.
    """
    with db.transaction():
        db.lock(_LOCK)
        found = db.execute(tables.runs.TO_PRUNE, most=MOST_ROWS)
        to_pin, waiters, to_delete, to_settle = (defaultdict[str, list[str]](list) for _ in range(4))
        last_end = defaultdict[str, float](float)
        for job, id, is_named, has_waits, ended, is_dead in found:
            (to_pin if is_named else waiters if has_waits else to_delete)[job].append(id)
            # A death may have kept us from hearing that its records of `once` can go. A dead run's go with its letter.
            if not (is_named or is_dead):
                to_settle[job].append(id)
                last_end[job] = max(last_end[job], ended)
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


def _prune_keys(db: Database, jobs: Sequence[JobSpec]) -> Iterator[None]:
    """Also those of jobs that have been removed, by the terms that they last had."""
    job = ""
    while found := db.execute(tables.keys.NEXT_JOB, after=job):
        ((job,),) = found
        lines = [line.name for line in jobs if line.handler == job]
        stored: dict[str, float] = dict(db.execute(tables.cursors.HORIZONS) if lines else [])
        horizons = [stored.get(line, 0) for line in lines]
        before = keys.prune_before(db.execute("select $now")[0][0], terms.of(db, job).keep_keys, horizons)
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
