"""Writes, reads and prunes the rows of history, in the store or in this host's own file."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from actors.formats import LONGEST_LINE, clip
from actors.protocol.history import ROUTINE, Entry, LogLine
from actors.store import sql, tables
from actors.store.database import Database
from actors.store.sql import MOST_ROWS, Statement
from supervisor.history import rules

_FIRST_ANSWER = 2.0  # seconds


class _Details(msgspec.Struct, omit_defaults=True):
    traceback: str = ""
    log: tuple[LogLine, ...] = ()


def file_of(state_folder: Path, app: str) -> Path:
    """Where an app that has no store keeps its history."""
    return state_folder / "history" / f"{quote(app, safe='')}.sqlite3"


@contextlib.contextmanager
def _impatiently(db: Database) -> Iterator[None]:
    """A transaction that soon gives up on a lock or a slow statement."""
    with db.in_use(time.monotonic() + _FIRST_ANSWER), db.transaction():
        if db.is_postgres:
            db.queue(tables.history.BE_IMPATIENT)
        yield


def add(db: Database, entries: Sequence[Entry]) -> None:
    """Stores the entries, and adds those that are new to the totals. So a batch may safely be stored twice."""
    batch = [_columns(entry) for entry in entries]
    with _impatiently(db):
        new = {key for (key,) in db.execute(tables.history.ADD, batch=batch)}
        db.queue(tables.history.ADD_TO_TOTALS, batch=rules.totals_of(each for each in entries if each.key in new))


def _columns(entry: Entry) -> dict[str, Any]:
    has_details = entry.traceback or entry.log
    return {
        "job": entry.job,
        "trouble": int(entry.outcome not in ROUTINE),
        "at": entry.at,
        "key": entry.key,
        "outcome": entry.outcome,
        "id": entry.id,
        "attempt": entry.attempt,
        "duration": entry.duration,
        "slot": entry.slot,
        "count": entry.count,
        "host": entry.host,
        "scope": entry.scope,
        "arguments": clip(entry.arguments, LONGEST_LINE),
        "error": entry.error,
        "details": sql.as_json(_Details(entry.traceback, entry.log)) if has_details else None,
        "gap": entry.gap,
        "since": entry.since or None,
    }


def read(columns: Sequence[Any]) -> Entry:
    """Makes an entry from a row of `tables.history.page`. Damaged details give no traceback or log lines."""
    job, _, at, key, outcome, id, attempt, duration, slot, count, host, scope, arguments, error, text, *_ = columns
    details = sql.from_json(text, _Details) or _Details()
    entry = Entry(job, outcome, at, id, attempt, duration, slot, count, arguments, scope, error, host=host, key=key)
    entry.traceback = details.traceback
    entry.log = details.log
    return entry


def _deleting(db: Database, statement: Statement, **values: object) -> Iterator[None]:
    """Repeats a statement until it has deleted all that it should, and yields after each full batch."""
    while True:
        with _impatiently(db):
            deleted = db.queue(statement, most=MOST_ROWS, **values)
        if len(deleted.rows) < MOST_ROWS:
            return
        yield


def pruning_by_age(db: Database) -> Iterator[None]:
    for trouble in 0, 1:
        yield from _deleting(db, tables.history.PRUNE_OLD, trouble=trouble, seconds=rules.KEEP)
    for width, seconds in rules.KEEP_TOTALS.items():
        yield from _deleting(db, tables.history.PRUNE_TOTALS, width=width, seconds=seconds + width)


def pruning_of_job(db: Database, job: str) -> Iterator[None]:
    """Deletes the job's oldest entries beyond its limits. Any number of hosts may do this at once."""
    ((count,),) = db.execute(tables.history.COUNT, job=job, trouble=1, most=rules.MOST_TROUBLE)
    for trouble, keep in (1, rules.MOST_TROUBLE), (0, rules.routine_to_keep(count)):
        if trouble and count < keep:
            continue
        for at, key in db.execute(tables.history.OLDEST_TO_KEEP, job=job, trouble=trouble, keep=keep):
            yield from _deleting(db, tables.history.PRUNE_JOB, job=job, trouble=trouble, at=at, key=key)
