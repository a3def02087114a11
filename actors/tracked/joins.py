"""Starts the runs that wait for others, once those have ended.

A sender only adds rows to `perennial_waits`, with `open` at 2. We mark each awaited run, and lower that to 1. A marked
run that has ended is found by an index, and its waits drop to 0. So neither a send nor an ending has to lock the other.
"""

from collections import defaultdict

from actors.protocol.queries import Ending
from actors.retry import Outcome
from actors.store.database import Database
from actors.store.sql import listed
from actors.tracked import lanes
from actors.tracked.rows import Details, write

_Closed = tuple[str, str, str]  # a wait that is over: the job and id of the waiter, and the id that it waited for
_AT_ONCE = 2000
_FAILED = ("dead", "cancelled", "expired")
_LOCK = 0x6A6F696E
NEW_WAITS = "perennial_waits where app = ? and open = 2"
ENDED = "perennial_runs where app = ? and awaited = 1 and ended is not null"


def resolve(db: Database, app: str) -> set[str]:
    """Takes one step. Gives the jobs that have a run to start."""
    with db.transaction(lock=_LOCK):
        closed = defaultdict[tuple[str, str], list[str]](list)
        for job, waiter, awaited in _watch_new(db, app) + _close_ended(db, app):
            closed[job, waiter].append(awaited)
        return {job for (job, id), ended in sorted(closed.items()) if _start_if_ready(db, app, job, id, ended)}


def _watch_new(db: Database, app: str) -> list[_Closed]:
    """Closes the waits for runs that have been pruned meanwhile, which will never be found to have ended."""
    ids = {id for (id,) in db.execute(f"select awaited from {NEW_WAITS} limit ?", app, _AT_ONCE)}
    if not ids:
        return []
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


def _close_ended(db: Database, app: str) -> list[_Closed]:
    ended = db.execute(
        f"update perennial_runs set awaited = 0 where ROWID IN_ROWS(select ROWID from {ENDED} limit ? SKIP_LOCKED))"
        " returning id",
        *(app, _AT_ONCE),
    )
    # An event's id can belong to a run of each of its subscribers.
    unfinished = "select 1 from perennial_runs where id = perennial_waits.awaited and app = perennial_waits.app"
    return _close(db, app, {id for (id,) in ended}, f"open = 1 and not exists ({unfinished} and ended is null)")


def _close(db: Database, app: str, ids: set[str], condition: str) -> list[_Closed]:
    closing = f"update perennial_waits set open = 0 where awaited IN_LIST and app = ? and {condition}"
    return db.execute(f"{closing} returning job, waiter, awaited", listed(ids), app) if ids else []


def _start_if_ready(db: Database, app: str, job: str, id: str, ended: list[str]) -> bool:
    waiter, its = "id = ? and job = ? and app = ? and ended is null and due is null", (id, job, app)
    if not (found := db.execute(f"select details, NOW from perennial_runs where {waiter}", *its)):
        return False
    (details, now), ending = found[0], None
    if Details.read(details).after == "success":
        ending = _failure(db, app, id, ended, now)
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


def _failure(db: Database, app: str, id: str, ended: list[str], now: float) -> str | None:
    """The ending that makes the waiter a dead letter, if one of these runs has not succeeded."""
    rows = db.execute("select id, job, state from perennial_runs where id IN_LIST and app = ?", listed(ended), app)
    causes = [f"the run {each} of {job} is {state}" for each, job, state in rows if state in _FAILED]
    causes += [f"the run {each} has been pruned" for each in set(ended).difference(each for each, *_ in rows)]
    return write(Ending(Outcome("rejected", f"it was not started, since {causes[0]}"), now, id)) if causes else None
