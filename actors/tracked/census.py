"""Counts what waits in the store, for operators and for scaling. Each count reads only rows that have not ended."""

from collections.abc import Sequence

from actors.protocol.fleet_messages import Census, Waiting
from actors.store.database import Database
from actors.store.sql import listed

_UNENDED = (
    "select job, due, rule, 0 as limited from perennial_runs where app = ? and state = 'waiting' and key is null"
    " union all "
    "select job, due, rule, 1 from perennial_runs where app = ? and state = 'waiting' and key is not null"
)
# A schedule's record has a `streak` only while its slots fail.
_FAILING = "app = ? and job IN_LIST and rule <> '' and paused = 0 and record like ?"


def take(db: Database, app: str, tracked: Sequence[str]) -> Census:
    rows = db.execute(
        "select job, count(*) filter (where due <= NOW and limited = 0),"
        " count(*) filter (where due <= NOW and limited = 1),"
        " count(*) filter (where (due > NOW or due is null) and rule is null), count(*) filter (where rule <> ''),"
        f" NOW - min(due) filter (where rule <> '' and limited = 0) from ({_UNENDED}) as unended group by job",
        *(app, app),
    )
    jobs = {
        job: Waiting(due, limited, later, schedules, max(0.0, late or 0.0))
        for job, due, limited, later, schedules, late in rows
    }
    scheduled = [job for job in tracked if job in jobs and jobs[job].schedules]
    failing = f"select job, count(*) from perennial_runs where {_FAILING} group by job"
    for job, count in db.execute(failing, app, listed(scheduled), '%"streak"%') if scheduled else ():
        jobs[job].failing = count
    ((depth, age),) = db.execute(
        "select count(*), NOW - min(made) filter (where due <= NOW or tries > 0) from perennial_outbox where app = ?",
        app,
    )
    return Census(jobs, depth, max(0.0, age or 0.0))
