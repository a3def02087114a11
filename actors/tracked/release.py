"""Frees the rows and keys that a dead actor held, and records in each row what is known of its run's outcome."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from actors.messages.envelope import digest
from actors.protocol.queries import Findings
from actors.store import tables
from actors.store.database import Database
from actors.store.rows import Row, Write, after_death
from actors.store.sql import MOST_ROWS, Rows, Statement
from actors.tracked import endings, terms

Recall = Callable[[set[int]], Findings]  # what a supervisor knows of the runs and keys with these tokens


class Death(NamedTuple):
    """An actor that is dead or whose lease has lapsed, with what a supervisor knows of its runs."""

    owner: str
    recall: Recall
    results: Mapping[int, str] = {}  # by token: the results that the actor had not stored yet
    vanished: bool = False  # whether the report comes from anyone but the actor's own supervisor
    lapsed_at: int | None = None  # the lease's last renewal number, if its expiry is the only sign of death


class Released(NamedTuple):
    """The result of one step of `release`."""

    jobs: set[str]  # the jobs that have been given work
    errors: list[str]  # one for each row whose ending the store has refused
    is_done: bool = False
    # Call `release` again at once. If this and `is_done` are both false, a row is locked, so call it again later.
    has_more: bool = False


def forget_idle(db: Database, deaths: Sequence[Death]) -> set[str]:
    """Deletes, in one transaction, the leases of those actors that held nothing, and returns their ids.

    Most actors die idle, so this saves a `release` for each.
    """
    holders = tables.holders
    owners = [death.owner for death in deaths]
    dead = [death.owner for death in deaths if death.lapsed_at is None]
    leases = [f"{death.owner} {death.lapsed_at}" for death in deaths if death.lapsed_at is not None]
    with db.transaction():
        answers = (
            db.queue(holders.MARK_ALL_DEAD, owners=dead),
            db.queue(holders.MARK_ALL_LAPSED, owners=owners, leases=leases),
            db.queue(holders.EXISTING, owners=owners),
            db.queue(holders.WITH_WORK, owners=owners),
        )
        marked_dead, marked_lapsed, existing, with_work = ({owner for (owner,) in each.rows} for each in answers)
        marked = marked_dead | marked_lapsed
        idle = set(owners) - with_work - (existing - marked)
        # An actor whose lease has lapsed may still be alive, and inserting a new lease right now. So delete only the
        # leases that we have locked above, and those of actors that are known to be dead.
        _forget(db, sorted(idle.intersection([*marked, *dead])))
    return idle


def _forget(db: Database, owners: list[str]) -> None:
    db.queue(tables.readers.GIVE_UP_ALL, owners=owners)
    db.queue(tables.holders.DELETE, owners=owners)


def release(db: Database, death: Death) -> Released:
    """Takes one step in freeing what the actor held: its rows, job by job, then its keys, and then its lease."""
    woken = set[str]()
    errors = list[str]()
    is_blocked = False
    jobs = [job for (job,) in _mark_dead_and_read(db, death, tables.runs.JOBS_HELD_BY)]
    for job in sorted(jobs):
        rows = [Row(*columns) for columns in _mark_dead_and_read(db, death, tables.runs.HELD_BY, job=job)]
        stored = _release_rows(db, death, job, rows)
        woken |= {job, *stored.to_wake}
        errors += stored.refusals.values()
        is_blocked |= bool(stored.put_off)
        if len(rows) > len(stored.put_off) and job != max(jobs):
            return Released(woken, errors, has_more=True)
    with db.transaction():
        if not _mark_as_dead(db, death):
            return Released(woken, errors, is_done=True)
        has_more = not _release_keys(db, death)
        is_done = not (has_more or is_blocked)
        if is_done:
            _forget(db, [death.owner])
    return Released(woken, errors, is_done, has_more)


def _mark_as_dead(db: Database, death: Death) -> bool:
    """Marks the actor's lease, so that the actor can claim nothing, and cannot renew the lease before we commit.

    Returns False if the actor has renewed a lapsed lease after all, or if another host has freed its rows.
    """
    if death.lapsed_at is None:
        db.queue(tables.holders.MARK_DEAD, owner=death.owner)
        return True
    return bool(db.execute(tables.holders.MARK_LAPSED, owner=death.owner, beat=death.lapsed_at))


def _mark_dead_and_read(db: Database, death: Death, statement: Statement, **values: object) -> Rows:
    """Marks the actor's lease as dead or lapsed, and runs the query in the same transaction.

    Returns no rows if the actor has renewed its lease after all, since its rows must then stay with it.
    """
    with db.transaction():
        if not _mark_as_dead(db, death):
            return []
        answer = db.queue(statement, owner=death.owner, **values)
    return answer.rows


def _release_rows(db: Database, death: Death, job: str, rows: list[Row]) -> endings.Stored:
    known = _known_of(rows, death.recall)
    its_terms = terms.of(db, job)
    writes = list[Write]()
    for row in rows:
        change = after_death(row, known, death.results.get(row.token), its_terms.keep_runs, vanished=death.vanished)
        writes.append(Write(row, change, was_read_late=True))
    return endings.store(db, its_terms, death.owner, writes)


def _known_of(rows: list[Row], recall: Recall) -> Findings:
    """What the supervisor knows of these rows' runs, by their tokens.

    A token is a hash that identifies an attempt. Actors that wrote store format 2 leave the time of the send out of the
    hash, so this looks up both forms.
    """
    earlier = {digest(row.id, row.seq, row.turn): row.token for row in rows}
    known = recall({*earlier, *earlier.values()})
    return Findings(
        finished={earlier.get(token, token) for token in known.finished},
        ended={earlier.get(token, token): ending for token, ending in known.ended.items()},
        alone={earlier.get(token, token) for token in known.alone},
    )


def _release_keys(db: Database, death: Death) -> bool:
    """Frees one batch of the actor's `once_per=` keys, and returns whether it was the last batch.

    A key whose handler had returned before the actor died is marked as done instead.
    """
    held = db.execute(tables.keys.HELD_BY, owner=death.owner, most=MOST_ROWS)
    returned = death.recall({digest(job, key) for job, key in held}).finished
    for job in {job for job, _ in held}:
        keys = [key for each, key in held if each == job]
        db.queue(tables.keys.COMPLETE, job=job, keys=[key for key in keys if digest(job, key) in returned])
        db.queue(tables.keys.FREE, job=job, keys=keys, owner=death.owner)
    return len(held) < MOST_ROWS
