"""What senders and operators do to runs: add, look, cancel, retry and drop."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from actors.definitions import TaskDefinition
from actors.errors import UnknownRun
from actors.messages.envelope import Envelope
from actors.store import once, sql, status, tables
from actors.store.database import Database
from actors.store.rows import KEEP_OTHERS, NEVER, Details, Kind
from actors.store.sql import Script
from actors.store.status import RunStatus

_WAITS_AT_ONCE = 20_000


class NewRun(NamedTuple):
    """A run to insert. It is due `envelope.wait` seconds from now by the store's clock, or else at `envelope.due`."""

    envelope: Envelope
    limit_key: str = ""
    once_key: str | None = None
    # Seconds from when the run may start until it expires. If set, it replaces the envelope's `expires`.
    lifetime: float | None = None


class After(NamedTuple):
    """The runs that a send waits for. With `always` they need only end, and otherwise they must succeed."""

    ids: tuple[str, ...]
    always: bool


class _Columns(Struct, kw_only=True, omit_defaults=True):
    """One entry of the batch of `tables.runs.ADD`. A column that is left out of the JSON is null."""

    id: str
    details: str | None = None
    attempt: int
    due: float | None = None
    wait: float
    expires: float | None = None
    lifetime: float | None = None
    first_failure: float | None = None
    limit_key: str
    once_key: str | None = None
    start: int
    size: int


def with_keys(task: TaskDefinition[Any, Any], envelope: Envelope, lifetime: float | None = None) -> NewRun:
    """Computes a run's keys from its arguments. Raises `BadArguments` if that fails."""
    if not task.terms.keyed_by:
        return NewRun(envelope, lifetime=lifetime)
    arguments: Mapping[str, Any] = task.signature.decode(envelope.body, envelope.types)
    headers = envelope.headers
    return NewRun(envelope, task.limit_key_of(arguments, headers), task.key_of(arguments, headers), lifetime)


def as_ours(id: str) -> str:
    """Converts an id that a user has kept as a UUID back to our form: lower-case hex with no hyphens."""
    return id.lower().replace("-", "")


def add(
    job: str,
    runs: Sequence[NewRun],
    after: After | None = None,
    *,
    keyed_for: TaskDefinition[Any, Any] | None = None,
    kind: Kind = "run",
    is_asking: bool = True,
) -> Script[list[str]]:
    """Inserts runs, and returns the ids that were added. A run whose id exists already is left as it is.

    `keyed_for` is the task that computed the runs' keys. Without it, an actor computes them later. Unless
    `is_asking`, it returns no ids, which saves a round trip.
    """
    is_parked = bool(after and after.ids)
    if after and is_parked:
        yield from _add_waits(job, [run.envelope.id for run in runs], after.ids)
    keyed_by = keyed_for.terms.keyed_by if keyed_for else ""
    values = {
        "job": job,
        "kind": kind,
        "state": "parked" if is_parked else "waiting",
        "keyed_by": keyed_by,
        "placed_by_send": int(bool(keyed_for and keyed_for.debounce)),
    }
    statement = tables.runs.ADD_AND_TELL if is_asking else tables.runs.ADD
    added = list[str]()
    for some in sql.in_batches(runs, lambda run: len(run.envelope.body)):
        bodies, parts = sql.joined_bodies([run.envelope.body for run in some])
        batch = [_columns(run, after, part) for run, part in zip(some, parts, strict=True)]
        added += [id for (id,) in (yield statement, values | {"batch": batch, "bodies": bodies})]
        if keyed_by and not is_parked:
            keys = dict.fromkeys(run.limit_key for run in some)
            checks = [{"job": job, "keyed_by": keyed_by, "limit_key": key} for key in keys]
            _ = yield tables.checks.ADD, {"batch": checks}
    return added


def _columns(run: NewRun, after: After | None, body: dict[str, int]) -> _Columns:
    envelope = run.envelope
    details = Details(envelope.types, envelope.headers, envelope.replayed)
    if after:
        details.after = "any" if after.always else "success"
    return _Columns(
        id=envelope.id,
        details=details.write(),
        attempt=envelope.attempt,
        due=None if envelope.wait else envelope.due or None,
        wait=envelope.wait,
        expires=NEVER if envelope.replayed else None if run.lifetime else envelope.expires or None,
        lifetime=run.lifetime,
        first_failure=envelope.first_failure or None,
        limit_key=run.limit_key,
        once_key=run.once_key,
        **body,
    )


def _add_waits(job: str, waiters: list[str], given: Sequence[str]) -> Script[None]:
    """Records that each of `waiters` waits for all the `given` runs. Raises `UnknownRun` if one does not exist."""
    found = {id for (id,) in (yield tables.runs.EXISTING, {"ids": [*{*given, *map(as_ours, given)}]})}
    awaited = [id if id in found else as_ours(id) for id in given]
    if unknown := set(awaited) - found:
        raise UnknownRun(
            f"Nothing was sent, since there is no tracked run {min(unknown)!r:.60} to wait for. after() takes the"
            " ids of this app's tasks that have track=True, until their rows are pruned."
        )
    waits = (
        {"waiter": waiter, "awaited": id, "place": place} for waiter in waiters for place, id in enumerate(awaited)
    )
    while batch := list(itertools.islice(waits, _WAITS_AT_ONCE)):
        _ = yield tables.waits.ADD, {"job": job, "batch": batch}


def find(db: Database, job: str, ids: Sequence[str]) -> dict[str, RunStatus[str]]:
    """The status of each of these runs that exists, by id."""
    return {columns[0]: status.read(columns) for columns in db.execute(tables.runs.FIND, job=job, ids=list(ids))}


def awaited_by(db: Database, job: str, id: str) -> list[RunStatus[str]]:
    """The status of each run that this one waited for, in the order in which they were given to `after`."""
    awaited = db.execute(tables.runs.AWAITED_BY, job=job, id=id)
    found = find_in_batches(db, {(of_job, id): size for of_job, id, size in awaited})
    return [found[of_job, id] for of_job, id, _ in awaited if (of_job, id) in found]


def find_in_batches(db: Database, sizes: Mapping[tuple[str, str], int]) -> dict[tuple[str, str], RunStatus[str]]:
    """Reads the status of many runs, in batches of a bounded size.

    `sizes` maps each run's (job, id) to the size of its result. The returned dict has the same keys.
    """
    found = {}
    for some in sql.in_batches(sizes, lambda run: sizes[run]):
        for job in {job for job, _ in some}:
            for id, run in find(db, job, [id for of_job, id in some if of_job == job]).items():
                found[job, id] = run
    return found


class Cancelled(NamedTuple):
    ended: set[str]  # the ids of the runs that were waiting
    stopping: set[str]  # the ids of the runs that an actor holds
    to_wake: set[str]  # the jobs that may have been waiting behind these runs


def named(db: Database, id: str, *, by_prefix: bool) -> list[RunStatus[str]]:
    """The runs with this id, in any job. An event has one in each of its subscribers.

    With `by_prefix`, it gives the first few thousand whose ids begin that way.
    """
    last = f"{id}zzzz" if by_prefix else id  # the end of the range of ids with this prefix, in any collation
    return [status.read(row) for row in db.execute(tables.listings.NAMED, id=id, last=last, length=len(id))]


def cancel(db: Database, job: str, ids: Sequence[str]) -> Cancelled:
    """Ends the runs that wait, and asks those that are running to stop."""
    with db.transaction():
        # Run `ASK_TO_STOP` first, since it locks the rows. In the other order, a running run could go back to waiting
        # between the two statements, and be claimed again.
        asked = db.queue(tables.runs.ASK_TO_STOP, job=job, ids=list(ids))
        ended = db.queue(tables.runs.CANCEL_WAITING, job=job, ids=list(ids), keep=KEEP_OTHERS)
        keys = [{"limit_key": key} for key in sorted({key for _, keyed_by, key in ended.rows if keyed_by})]
        woken = db.queue(tables.checks.ADD_FOR_WAITING, batch=keys, job=job)
    ended_ids = {id for id, _, _ in ended.rows}
    return Cancelled(ended_ids, {id for (id,) in asked.rows} - ended_ids, {job for (job,) in woken.rows})


def retry(db: Database, job: str, ids: Sequence[str], states: Sequence[str], *, afresh: bool = False) -> list[str]:
    """Restarts the runs that ended in one of these states, deletes their dead letters, and returns their ids.

    A restarted run no longer expires. If it never started and is due in the future, it keeps that time. Runs that are
    dead only because they waited for these runs go back to waiting too. With `afresh`, the runs' steps,
    cursors, waits and signals are forgotten.
    """
    with db.transaction():
        db.lock(tables.waits.LOCK)
        found = db.execute(tables.runs.FIND_ENDED, job=job, ids=list(ids), states=list(states))
        batch = [
            {"id": id, "state": "parked" if is_unmet else "waiting", "details": _as_replayed(details)}
            for id, details, is_unmet in found
        ]
        retried = [id for id, _, _ in found]
        db.queue(tables.runs.RETRY, job=job, ids=retried, batch=batch, expires=NEVER)
        if afresh:
            db.queue(tables.steps.DELETE, job=job, ids=retried)
        db.queue(tables.waits.RENEW_FAILED, job=job, ids=retried)
        db.queue(tables.letters.DELETE_OF_RUNS, job=job, ids=retried)
    return retried


def _as_replayed(details: str | None) -> str | None:
    try:
        return replace(Details.read(details), replayed=True).write()
    except ValueError:  # unreadable details: the run will become a dead letter again, with that cause
        return details


@dataclass
class _ToDrop:
    """Runs to drop, once the runs that are dead only because of them have been dropped."""

    runs: list[tuple[str, str]]  # each one's job and id
    after: tuple[str, str] = ("", "")  # for paging: the last (awaited id, waiter's id) handled so far


def drop(db: Database, job: str, ids: Sequence[str]) -> int:
    """Lets ended runs be pruned, and deletes their dead letters. Returns how many of `ids` had ended.

    Runs that are dead only because they waited for these are dropped too, recursively. There can be any number, so this
    takes many small transactions. The dependent runs go first, so that an interrupted drop can be repeated.
    """
    ended = db.execute(tables.runs.FIND_ENDED, job=job, ids=list(ids), states=list(status.ENDINGS))
    stack = [_ToDrop([(job, id) for id, _, _ in ended])]
    while stack:
        with db.transaction():
            db.lock(tables.waits.LOCK)
            top = stack[-1]
            values = {"awaited": top.after[0], "waiter": top.after[1], "most": sql.MOST_ROWS}
            page = db.execute(tables.waits.FAILED, ids=[id for _, id in top.runs], **values)
            if waiters := {(of_job, waiter) for _, waiter, of_job, goes_too in page if goes_too}:
                stack.append(_ToDrop(sorted(waiters)))
            elif len(page) == sql.MOST_ROWS:
                top.after = page[-1][:2]
            else:
                _drop_these(db, stack.pop().runs)
    return len(ended)


def _drop_these(db: Database, runs: list[tuple[str, str]]) -> None:
    """Drops runs, given by job and id. A run that has been retried meanwhile is left alone."""
    for job in sorted({job for job, _ in runs}):
        found = db.execute(tables.runs.DROP, job=job, ids=[id for of_job, id in runs if of_job == job])
        ids = [id for (id,) in found]
        db.queue(tables.letters.DELETE_OF_RUNS, job=job, ids=ids)
        once.settle(db, job, ids)
