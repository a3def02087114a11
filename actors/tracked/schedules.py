"""Schedules that are made at run time. Each is one row among the runs, which waits for its next slot and never ends."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from actors.arguments import Payload
from actors.formats import Unreadable
from actors.protocol.orders import Orders
from actors.store import once, tables
from actors.store.database import Database
from actors.store.sql import Script
from actors.tracked import rules
from actors.tracked.rows import Details
from actors.tracked.status import ScheduleStatus

_PAGE = 1000


def put(job: str, name: str, rule: str, payload: Payload, headers: dict[str, str] | None) -> Script[None]:
    """Makes or changes it. With the same values as before it changes nothing, so one that has stopped stays stopped."""
    values = {"rule": rule, "body": payload.body, "details": Details(payload.types, headers).write()}
    _ = yield tables.runs.PUT_SCHEDULE, values | {"job": job, "id": rules.ID_PREFIX + name}


def remove(job: str, name: str) -> Script[bool]:
    """Says whether there was one. A row that is running stays until that run ends, so a new one cannot overlap it."""
    id = rules.ID_PREFIX + name
    rows = yield tables.runs.REMOVE_SCHEDULE, {"job": job, "id": id}
    if rows and rows[0][0] is None:
        _ = yield tables.runs.DELETE, {"job": job, "ids": [id]}
        if slot := rules.open_slot(id, rows[0][1]):
            yield from once.settling(job, [slot])
    return bool(rows)


def order(db: Database, job: str, name: str, what: Literal["pause", "resume", "trigger"]) -> bool:
    """Says whether there is such a schedule."""
    statement = tables.runs.TRIGGER_SCHEDULE if what == "trigger" else tables.runs.PAUSE_SCHEDULE
    return bool(db.execute(statement, job=job, id=rules.ID_PREFIX + name, paused=int(what == "pause")))


def stored(db: Database, job: str, after: str = "") -> list[tuple[ScheduleStatus, Payload]]:
    """The next page of a job's schedules, by name. Their `arguments` are for the caller to fill in."""
    rows = db.execute(tables.runs.SCHEDULES, job=job, after=rules.ID_PREFIX + after, most=_PAGE)
    return [_status(job, columns) for columns in rows]


def _status(job: str, columns: Sequence[Any]) -> tuple[ScheduleStatus, Payload]:
    id, rule, text, switch, paused, row_state, due, sent, body, details = columns
    record, due = rules.read_record(text), None if row_state == "parked" else due
    state = rules.state_of(record, Orders(switch, bool(paused)), running=row_state == "running")
    try:
        schedule, types = rules.read_rule(rule), Details.read(details).types
    except Unreadable:
        in_words, types = rule, None
    else:
        in_words = str(schedule)
        if due and rules.counts_from_now(schedule, record, sent):  # no actor has planned it yet
            due = schedule.slots.after(sent, sent)
    status = ScheduleStatus(
        name=id.removeprefix(rules.ID_PREFIX),
        job=job,
        rule=in_words,
        arguments={},
        state=state,
        next_run=datetime.fromtimestamp(due, UTC) if due and state in ("waiting", "retrying") else None,
        last_slot=datetime.fromtimestamp(record.slot, UTC) if record.attempt else None,
        outcome=record.outcome,
        error=record.error,
        streak=record.streak,
    )
    return status, Payload(body, types)
