"""Reads and stores each job's "terms": the limit that it is under, that limit's options, and how its keys are made.

All hosts must use the same terms. Those in force come from the release (version of the app's code) that was loaded
last, on any host.
"""

import itertools
from collections.abc import Sequence
from typing import Any

from actors.protocol.specs import JobSpec, Terms
from actors.store import tables
from actors.store.database import Database
from actors.store.keys import KEEP_KEYS
from actors.store.sql import MOST_ROWS

_JOBS_AT_ONCE = 100
_LOCK = "terms, of all jobs"  # locks are also named after limits, and no limit's name can have a comma


def in_force(db: Database, jobs: Sequence[str]) -> dict[str, Terms]:
    return {columns[0]: _read(columns) for columns in db.execute(tables.terms.OF_JOBS, jobs=list(jobs))}


def _read(columns: Sequence[Any]) -> Terms:
    return Terms(**dict(zip(Terms.__struct_fields__, columns, strict=True)))


def set_for_release(db: Database, ours: Sequence[Terms], age: float) -> list[str]:
    """Stores a release's terms, except where a later release has set its own.

    `age` is how many seconds ago the release was loaded. Returns the jobs whose stored terms differed, or were missing.
    """
    changed = list[str]()
    remaining = iter(sorted(ours, key=lambda terms: terms.limit_name))
    while some := list(itertools.islice(remaining, _JOBS_AT_ONCE)):
        with db.transaction():
            db.lock(_LOCK)
            before = in_force(db, [terms.job for terms in some])
            new = [terms for terms in some if terms.job not in before or not before[terms.job].allows(terms)]
            # Lock the old and the new limits, which waits for any claim that is under way. Otherwise a claim under the
            # old terms could start runs that a claim under the new terms would not count.
            names = {terms.limit_name for terms in new} | {
                before[each.job].limit_name for each in new if each.job in before
            }
            for name in sorted(names):
                db.lock(name)
            _set(db, some, age, replace=True)
            if names:
                db.queue(tables.terms.BEGIN_RECHECK, names=sorted(names))
        changed += [terms.job for terms in new]
    return changed


def set_if_missing(db: Database, ours: Terms) -> None:
    """Stores an actor's terms if the store has none for its job.

    They are dated 1970, so that the terms of any supervisor replace them.
    """
    with db.transaction():
        ((now,),) = db.execute("select $now")
        _set(db, [ours], now, replace=False)


def _set(db: Database, terms: list[Terms], age: float, *, replace: bool) -> None:
    db.queue(tables.terms.SET_LIMITS, batch=terms, age=age, replace=int(replace))
    db.queue(tables.terms.SET_JOBS, batch=terms, age=age, replace=int(replace))


def refusal(db: Database, ours: Terms, columns_in_force: Sequence[Any]) -> str:
    """Why this release may not claim the job's runs, or an empty string if its terms match those in the store."""
    if (theirs := _read(columns_in_force)).allows(ours):
        return ""
    ((_, _, revision),) = db.execute(tables.terms.OF_LIMITS, names=[theirs.limit_name])
    return (
        f"a release that was loaded later has other terms for it: {theirs.limit_terms or 'no limit'}"
        f" (revision {revision}), or other keys. Reload this host with that release"
    )


def recheck_limit_of(db: Database, job: str) -> None:
    """Asks for a new look at every key of the job's limit. `bring_checks_forward` does the work."""
    db.execute(tables.terms.BEGIN_RECHECK, names=[of(db, job).limit_name])


def bring_checks_forward(db: Database) -> bool:
    """Makes one batch of limit keys due for a look now, since a changed limit may let their waiting runs start.

    Returns whether there may be more to do.
    """
    with db.transaction():
        found = db.execute(tables.terms.NEXT_RECHECK)
        if not found:
            return False
        ((job, through),) = found
        older = db.execute(tables.checks.OLDER, through=through, most=MOST_ROWS)
        least = older[-1][0] if len(older) == MOST_ROWS else 0
        db.queue(tables.checks.BRING_FORWARD, job=job, least=least, through=through)
        db.queue(tables.terms.SET_RECHECK, job=job, recheck=max(0, least - 1))
    return True


def of(db: Database, job: str) -> Terms:
    """The job's terms in force, or defaults if it has none, as may be so for rows from an earlier store format."""
    default = Terms(job=job, limit_name=f",{job}", limit_terms="", keyed_by="", keep_runs=86400, keep_keys=KEEP_KEYS)
    return in_force(db, [job]).get(job, default)


def objection(db: Database, jobs: Sequence[JobSpec]) -> str:
    """Why a release with these jobs conflicts with what is in the store, or an empty string if it does not."""
    for job in jobs:
        if job.is_debounced and db.execute(tables.runs.HAS_SCHEDULES, job=job.name):
            return (
                f"{job.name} has stored schedules, and a debounced task can have none. Remove them with `schedules"
                " remove`, or debounce another task"
            )
    return ""
