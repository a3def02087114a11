"""Starts the runs that wait for other runs, once those have ended. `join_rules.py` decides about each.

A "wait" is a row which says that one run waits for another. A sender only adds waits, in the state `new`. A supervisor
then marks each awaited run, and the waits for it become `open`. An index finds the marked runs that have ended, and
their waits become `succeeded` or `failed`. So a send and an ending never have to lock each other. If an awaited run is
retried, its failed waits are `new` again.

An actor that has ended an awaited run, and has nothing else to do, takes the supervisor's step itself. That saves each
link of a chain the way through the supervisor and back.
"""

import logging
from collections import defaultdict

from msgspec import Struct

from actors.messages.envelope import DeadLetter
from actors.protocol.actor_messages import LogEntry
from actors.store import letters, tables
from actors.store.database import Database
from actors.store.rows import Details
from actors.store.sql import MOST_ROWS, Rows, Statement
from actors.store.status import ENDINGS
from actors.tracked import signals
from actors.tracked.join_rules import Cause, Waiter, judge

_RUNS_AT_ONCE = 500
_HAS_MORE = Statement(f"select {tables.runs.HAS_JOINS}")


class Joined(Struct):
    jobs: set[str] = set()  # the jobs that now have a run to start
    dead: list[DeadLetter] = []  # the new letters
    has_more: bool = False  # set by `resolve_ended`, if it has left work for `resolve`
    is_left_to_another: bool = False  # `resolve` has done nothing, since another process has the lock on joins

    def log_entries(self) -> list[LogEntry]:
        return [log_entry_for(letter) for letter in self.dead]


def log_entry_for(letter: DeadLetter) -> LogEntry:
    """Tells the log and history of work that has become a dead letter without an attempt."""
    return LogEntry("dead", letter.job, letter.error, logging.ERROR, letter.message_id, 1, for_history=True)


def resolve(db: Database) -> Joined:
    """Takes one bounded batch of waits and signals, and starts or fails the runs that were waiting.

    It does not wait for the lock, whose holder may be frozen. The supervisor's other duties would wait too, such as
    storing the endings of a dead actor's runs.
    """
    with db.transaction():
        locking = db.try_lock(tables.waits.LOCK)
        retried = db.execute(tables.runs.RETRIED, most=_RUNS_AT_ONCE)
        if not locking.rows[0][0]:
            return Joined(is_left_to_another=True)
        touched = _reopen(db, [id for (id,) in retried])
        touched += _watch(db, list({id for (id,) in db.execute(tables.waits.NEW, most=MOST_ROWS)}))
        touched += _close(db, db.execute(tables.runs.ENDED_AND_AWAITED, most=_RUNS_AT_ONCE))
        joined = _judge_all(db, set(touched))
        joined.jobs |= signals.deliver(db)
        return joined


def resolve_ended(db: Database) -> Joined:
    """The part of `resolve` for runs that have ended. It does nothing while someone else is resolving joins."""
    with db.transaction():
        locking = db.try_lock(tables.waits.LOCK)
        ended = db.execute(tables.runs.ENDED_AND_AWAITED, most=_RUNS_AT_ONCE)
        joined = _judge_all(db, set(_close(db, ended))) if locking.rows[0][0] else Joined()
        more = db.queue(_HAS_MORE)
    joined.has_more = bool(more.rows[0][0])
    return joined


def _move(db: Database, ids: list[str], was: str, state: str) -> Rows:
    """Changes the state of some waits for these runs. Returns the job and the id of each run that waits."""
    return db.execute(tables.waits.MOVE, ids=ids, was=was, state=state, most=MOST_ROWS) if ids else []


def _reopen(db: Database, retried: list[str]) -> Rows:
    """Makes the failed waits for these retried runs `new` again."""
    moved = _move(db, retried, "failed", "new")
    if retried and len(moved) < MOST_ROWS:
        db.queue(tables.runs.UNMARK_RETRIED, ids=retried)
    return moved


def _watch(db: Database, ids: list[str]) -> Rows:
    """Flags these runs as awaited, and changes the `new` waits for them to `open`.

    A locked row is left for the next call. A wait for a run that has been pruned fails, since that run will never be
    seen to end. Returns the job and id of each run whose wait has failed in this way.
    """
    if not ids:
        return []
    db.queue(tables.runs.MARK_AWAITED, ids=ids)
    states = db.execute(tables.runs.STATES, ids=ids)
    found = {id for id, *_ in states}
    unmarked = {id for id, _, _, is_marked, _ in states if not is_marked}
    _move(db, list(found - unmarked), "new", "open")
    return _move(db, list(set(ids) - found), "new", "failed")


def _close(db: Database, states: Rows) -> Rows:
    """Ends the open waits for the runs in `states`, as `succeeded` or `failed`, and returns the waiters.

    An event's id can belong to one run for each subscriber, and all of those runs must have ended.
    """
    if not states:
        return []
    ids = list({id for id, *_ in states})
    unfinished = {id for id, _, state, *_ in states if state not in ENDINGS}
    failed = {id for id, _, state, *_ in states if state != "succeeded"} - unfinished
    moved = _move(db, list(failed), "open", "failed")
    moved += _move(db, list(set(ids) - unfinished - failed), "open", "succeeded")
    if len(moved) < MOST_ROWS:
        # Clear the `awaited` flag of the runs that we saw had ended. An event's runs share one id, so keep their flags
        # until every unfinished run with that id is flagged too. Otherwise its ending could go unnoticed.
        unmarked = {id for id, _, state, is_marked, _ in states if state not in ENDINGS and not is_marked}
        seen = [f"{job} {id}" for id, job, state, *_ in states if state in ENDINGS and id not in unmarked]
        if unmarked:
            db.queue(tables.runs.MARK_AWAITED, ids=list(unmarked))
        db.queue(tables.runs.UNMARK_AWAITED, ids=ids, runs=seen)
    return moved


def _judge_all(db: Database, touched: set[tuple[str, ...]]) -> Joined:
    """Applies `judge` to each of these waiters, which are given by job and id, and stores the verdicts."""
    joined = Joined()
    if not touched:
        return joined
    ids = list({id for _, id in touched})
    found = [columns for columns in db.execute(tables.waits.WAITERS, ids=ids) if columns[:2] in touched]
    causes = _causes(db, list({columns[-2] for columns in found if columns[-2] is not None}))
    changes = []
    checks = {}
    new_letters = {}
    revived = defaultdict[str, list[str]](list)
    for job, id, state, is_blocked, is_dropped, details, due, sent, keyed_by, key, *rest in found:
        error, has_letter, has_open, failed, now = rest
        waiter = Waiter(state, is_blocked, is_dropped, _is_always(details), has_open, failed, has_letter, error)
        if not (verdict := judge(waiter, causes.get(failed))):
            continue
        due = max(due, now) if verdict.state == "waiting" else due
        is_revived = state == "dead" and verdict.state != "dead"
        change = {"state": verdict.state, "due": due, "error": verdict.error, "retried": int(is_revived)}
        changes.append(change | {"of_job": job, "waiter": id, "was": state})
        if is_revived:
            revived[job].append(id)
        if verdict.state == "waiting":
            joined.jobs.add(job)
            if keyed_by:
                checks[job, keyed_by, key] = {"job": job, "keyed_by": keyed_by, "limit_key": key}
        elif verdict.gets_letter:
            new_letters[job, id] = letters.letter_of_run(job, id, verdict.error or "", 1, sent, now)
    if changes:
        changing = db.queue(tables.runs.CHANGE_WAITERS, batch=changes, ids=ids)
        if checks:
            db.queue(tables.checks.ADD, batch=list(checks.values()))
        for job, its_ids in revived.items():
            db.queue(tables.letters.DELETE_OF_RUNS, job=job, ids=its_ids)
        if new_letters:  # only for the rows that we did change, since a cancel may have come first
            joined.dead.extend(new_letters[each] for each in changing.rows if each in new_letters)
            letters.add(db, [(letter, True) for letter in joined.dead])
    return joined


def _causes(db: Database, ids: list[str]) -> dict[str, Cause]:
    """By id: those of these runs that have not succeeded."""
    states = db.execute(tables.runs.STATES, ids=ids) if ids else []
    return {id: Cause(job, state, is_dropped) for id, job, state, _, is_dropped in states if state != "succeeded"}


def _is_always(details: str | None) -> bool:
    """Whether this waiting run starts even if the runs that it waits for fail."""
    try:
        return Details.read(details).after == "any"
    except ValueError:  # let it start, so that the actor that claims the unreadable row makes a dead letter
        return True
