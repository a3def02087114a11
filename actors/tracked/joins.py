"""Starts the runs that wait for others, once those have ended.

A sender only adds rows to `perennial_waits`, with `open` at 2. We mark each awaited run, and lower that to 1. A marked
run that has ended is found by an index, and its waits drop to 0. So neither a send nor an ending has to lock the other.
"""

from actors.protocol.queries import Ending
from actors.retry import Outcome
from actors.store.database import Database
from actors.store.sql import listed
from actors.tracked import lanes
from actors.tracked.rows import Details, write

_AT_ONCE = 2000
_LOCK = 0x6A6F696E
NEW_WAITS = "perennial_waits where app = ? and open = 2"
ENDED = "perennial_runs where app = ? and awaited = 1 and ended is not null"


def resolve(db: Database, app: str) -> set[str]:
    """Takes one step. Gives the jobs that have a run to start."""
    with db.transaction(lock=_LOCK):
        waiters = _watch_new(db, app) | _close_ended(db, app)
        return {job for job, id in sorted(waiters) if _start_if_ready(db, app, job, id)}


def _watch_new(db: Database, app: str) -> set[tuple[str, str]]:
    """Gives the waiters of runs that have been pruned meanwhile, which will never be found to have ended."""
    ids = {id for (id,) in db.execute(f"select awaited from {NEW_WAITS} limit ?", app, _AT_ONCE)}
    if not ids:
        return set()
    among = "id IN_LIST and app = ?"
    # A row that an actor is writing is left for the next step, since waiting for it could deadlock.
    db.execute(
        "update perennial_runs set awaited = 1 where ROWID IN_ROWS("
        f"select ROWID from perennial_runs where {among} and awaited = 0 SKIP_LOCKED))",
        *(listed(ids), app),
    )
    marks = db.execute(f"select id, min(awaited) from perennial_runs where {among} group by id", listed(ids), app)
    db.execute(
        "update perennial_waits set open = 1 where awaited IN_LIST and app = ? and open = 2",
        *(listed(id for id, marked in marks if marked), app),
    )
    return _close(db, app, ids.difference(id for id, _ in marks), "open > 0")


def _close_ended(db: Database, app: str) -> set[tuple[str, str]]:
    ended = db.execute(
        f"update perennial_runs set awaited = 0 where ROWID IN_ROWS(select ROWID from {ENDED} limit ? SKIP_LOCKED))"
        " returning id",
        *(app, _AT_ONCE),
    )
    # An event's id can belong to a run of each of its subscribers.
    unfinished = "select 1 from perennial_runs where id = perennial_waits.awaited and app = perennial_waits.app"
    return _close(db, app, {id for (id,) in ended}, f"open = 1 and not exists ({unfinished} and ended is null)")


def _close(db: Database, app: str, ids: set[str], condition: str) -> set[tuple[str, str]]:
    closing = (
        f"update perennial_waits set open = 0 where awaited IN_LIST and app = ? and {condition} returning job, waiter"
    )
    return {(job, id) for job, id in db.execute(closing, listed(ids), app)} if ids else set()


def _start_if_ready(db: Database, app: str, job: str, id: str) -> bool:
    waiter, its = "id = ? and job = ? and app = ? and ended is null and due is null", (id, job, app)
    if not (found := db.execute(f"select details, NOW from perennial_runs where {waiter}", *its)):
        return False
    (details, now), ending = found[0], None
    if Details.read(details).after == "success":
        ending = _failure(db, app, job, id, now)
    waits = "select 1 from perennial_waits where waiter = ? and job = ? and app = ? and open > 0 limit 1"
    if not ending and db.execute(waits, *its):
        return False
    started = db.execute(
        "update perennial_runs set due = case when again > NOW and ? then again else NOW end, again = 0, ending = ?"
        f" where {waiter} returning key",
        *(not ending, ending, *its),
    )
    db.play(lanes.announce(app, job, [key for (key,) in started if key is not None]))
    return True


def _failure(db: Database, app: str, job: str, id: str, now: float) -> str | None:
    """The ending that makes the waiter a dead letter, if one of its runs has not succeeded."""
    failed = db.execute(
        "select waits.awaited, runs.job, runs.state from perennial_waits as waits left join perennial_runs as runs"
        " on runs.id = waits.awaited and runs.app = waits.app where waiter = ? and waits.job = ? and waits.app = ?"
        " and open = 0 and (runs.id is null or runs.state in ('dead', 'cancelled', 'expired')) limit 1",
        *(id, job, app),
    )
    if not failed:
        return None
    awaited, of, state = failed[0]
    cause = f"the run {awaited} of {of} is {state}" if state else f"the run {awaited} has been pruned"
    return write(Ending(Outcome("rejected", f"it was not started, since {cause}"), now, id))
