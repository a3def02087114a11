"""What senders and operators do to the table of runs: add, look, cancel and retry."""

from collections.abc import Sequence
from typing import NamedTuple

from actors.broker.messages import Envelope
from actors.errors import UnknownRun
from actors.store.database import Database
from actors.store.sql import Script, inserts, listed
from actors.tracked import lanes, status
from actors.tracked.rows import KEEP_OTHERS, Details
from actors.tracked.status import RunStatus

_RUN = "id = ? and job = ? and app = ? and rule is null"
_ADD = "insert into perennial_runs (app, job, id, state, body, details, key, attempt, sent, due)"
_NEW_WAIT = 2  # see `joins.py`


class NewRun(NamedTuple):
    envelope: Envelope
    key: str | None = None


class After(NamedTuple):
    ids: tuple[str, ...]
    always: bool


def as_ours(id: str) -> str:
    """One of our ids may have been kept as a UUID."""
    return id.lower().replace("-", "")


def add(app: str, job: str, runs: Sequence[NewRun], after: After | None = None) -> Script[list[str]]:
    """Gives the ids that were added. One that is there already is left as it is.

    An envelope's `wait` counts from the store's clock. Without one, its `due` is the time itself.
    """
    waits = bool(after and after.ids)
    if after and waits:
        yield from _add_waits(app, job, [run.envelope.id for run in runs], after.ids)
    values, added = [], list[str]()
    for envelope, key in runs:
        details = Details.of(envelope)
        details.after = "" if not after else "any" if after.always else "success"
        counts_from_now = float(bool(envelope.wait or not envelope.due))
        due = counts_from_now, envelope.wait or float(envelope.due)
        values.append((app, job, envelope.id, envelope.body, details.write(), key, envelope.attempt, *due))
    # A row that waits for other runs has no `due`, and keeps its own time in `again` until then.
    head = _ADD.replace("due)", "again)") if waits else _ADD
    row = "(?, ?, ?, 'waiting', ?, ?, ?, ?, NOW, NOW * ? + ?)"
    for statement in inserts(head, row, values, "on conflict (id, job, app) do nothing returning id"):
        added += [id for (id,) in (yield statement)]
    if not waits:
        yield from lanes.announce(app, job, {key for _, key in runs if key is not None})
    return added


def _add_waits(app: str, job: str, waiters: list[str], given: Sequence[str]) -> Script[None]:
    spellings = listed({*given, *map(as_ours, given)})
    rows = yield "select id from perennial_runs where id IN_LIST and app = ? and rule is null", (spellings, app)
    found = {id for (id,) in rows}
    awaited = [id if id in found else as_ours(id) for id in given]
    if unknown := set(awaited) - found:
        raise UnknownRun(
            f"Nothing was sent, since {app} has no tracked run {min(unknown)!r:.60} to wait for. after() takes the"
            " ids of tasks that have track=True, until their rows are pruned."
        )
    values = [(app, job, waiter, id, place) for waiter in waiters for place, id in enumerate(awaited)]
    head = "insert into perennial_waits (app, job, waiter, awaited, place, open)"
    for statement in inserts(head, f"(?, ?, ?, ?, ?, {_NEW_WAIT})", values, "on conflict do nothing"):
        _ = yield statement


def find(db: Database, app: str, job: str, id: str) -> RunStatus[str] | None:
    rows = db.execute(f"select {status.COLUMNS} from perennial_runs where {_RUN}", id, job, app)
    return status.read(rows[0]) if rows else None


def awaited_by(db: Database, app: str, job: str, id: str) -> list[RunStatus[str]]:
    """In the order in which they were given."""
    rows = db.execute(
        f"select {status.COLUMNS} from perennial_runs join (select awaited as wanted, place from perennial_waits"
        " where waiter = ? and job = ? and app = ?) as waits on id = wanted where app = ? order by place",
        *(id, job, app, app),
    )
    return [status.read(row) for row in rows]


def cancel(db: Database, app: str, job: str, id: str, sharers: Sequence[str]) -> None:
    """Ends a run that waits, and asks one that is running to stop. `sharers` are the jobs under the same limit."""
    with db.transaction(lock=lanes.lock_of(app, sharers) if sharers else None):
        rows = db.execute(
            "update perennial_runs set cancelled = 1, ended = case when owner is null then NOW end,"
            " keep = case when owner is null then NOW + ? end,"
            " state = case when owner is null then 'cancelled' else state end"
            f" where {_RUN} and ended is null returning key",
            *(KEEP_OTHERS, id, job, app),
        )
        lanes.reopen(db, app, sharers, {key for (key,) in rows if key is not None})


def retry(db: Database, app: str, job: str, id: str, states: Sequence[str], envelope: Envelope | None = None) -> bool:
    """Starts a run afresh if it has ended in one of these states. It no longer expires, and waits for others anew.

    `envelope` is a replayed dead letter, whose arguments it takes.
    """
    with db.transaction():
        rows = db.execute(
            "update perennial_runs set state = 'waiting', due = NOW, again = 0, attempt = 1, turn = turn + 1, lost = 0,"
            " cancelled = 0, key = null, ending = null, result = null, error = null, progress = null, started = null,"
            f" ended = null, keep = null where {_RUN} and state IN_LIST returning details, body",
            *(id, job, app, listed(states)),
        )
        if not rows:
            return False
        old = Details.read(rows[0][0])
        details = Details(0, envelope.types if envelope else old.types, old.headers, True, old.after)
        waits = db.execute(
            f"update perennial_waits set open = {_NEW_WAIT} where waiter = ? and job = ? and app = ? returning 1",
            *(id, job, app),
        )
        db.execute(
            f"update perennial_runs set details = ?, body = ?, due = {'null' if waits else 'due'} where {_RUN}",
            *(details.write(), envelope.body if envelope else rows[0][1], id, job, app),
        )
    return True


def forget_dead(db: Database, app: str, job: str, ids: Sequence[str]) -> None:
    """Lets dead runs be pruned, once their letters have been dropped."""
    db.execute(
        "update perennial_runs set keep = NOW where id IN_LIST and job = ? and app = ? and state = 'dead'",
        *(listed(ids), job, app),
    )
