"""Schedules that are made at run time. Each is one row among the runs, which waits for its next slot and never ends."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal

from actors.arguments import Payload
from actors.formats import Unreadable
from actors.protocol.orders import Orders
from actors.store.database import Database
from actors.store.sql import Script
from actors.tracked import rules
from actors.tracked.rows import Details
from actors.tracked.status import ScheduleStatus

_ONE = "id = ? and job = ? and app = ? and rule <> ''"
_PAGE = 1000
# An actor plans the next slot as it claims the row, so a change only has to make it due. One that is running is
# looked at again when it is given back, since its `switch` or `triggers` has moved on.
_LOOK_AGAIN = (
    "due = case when perennial_runs.owner is null then NOW else perennial_runs.due end,"
    " key = case when perennial_runs.owner is null then null else perennial_runs.key end"
)


def put(app: str, job: str, name: str, rule: str, payload: Payload, headers: dict[str, str] | None) -> Script[None]:
    """Makes or changes it, and lets a stopped one go on. With the same values as before, it changes nothing."""
    _ = yield (
        "insert into perennial_runs (app, job, id, state, body, details, rule, sent, due)"
        " values (?, ?, ?, 'waiting', ?, ?, ?, NOW, NOW) on conflict (id, job, app) do update set"
        " body = excluded.body, details = excluded.details, rule = excluded.rule, switch = perennial_runs.switch + 1,"
        f" sent = case when perennial_runs.rule = excluded.rule then perennial_runs.sent else NOW end, {_LOOK_AGAIN}"
        " where perennial_runs.rule <> excluded.rule or perennial_runs.body <> excluded.body"
        " or perennial_runs.due is null and perennial_runs.paused = 0",
        (app, job, rules.ID_PREFIX + name, payload.body, Details(0, payload.types, headers).write(), rule),
    )


def remove(app: str, job: str, name: str) -> Script[bool]:
    """Says whether there was one. A row that is running stays until that run ends, so a new one cannot overlap it."""
    its = rules.ID_PREFIX + name, job, app
    rows = yield (
        f"update perennial_runs set rule = '', paused = 0, switch = switch + 1 where {_ONE} returning owner",
        its,
    )
    if rows and rows[0][0] is None:
        _ = yield "delete from perennial_runs where id = ? and job = ? and app = ?", its
    return bool(rows)


def order(db: Database, app: str, job: str, name: str, what: Literal["pause", "resume", "trigger"]) -> bool:
    """Says whether there is such a schedule."""
    change = "triggers = triggers + 1" if what == "trigger" else f"switch = switch + 1, paused = {int(what == 'pause')}"
    statement = f"update perennial_runs set {change}, {_LOOK_AGAIN} where {_ONE} returning 1"
    return bool(db.execute(statement, rules.ID_PREFIX + name, job, app))


def stored(db: Database, app: str, job: str, after: str = "") -> list[tuple[ScheduleStatus, Payload]]:
    """The next page of a job's schedules, by name. Their `arguments` are for the caller to fill in."""
    rows = db.execute(
        "select id, rule, record, switch, paused, owner, due, sent, body, details from perennial_runs"
        " where app = ? and job = ? and id > ? and rule <> '' order by id limit ?",
        *(app, job, rules.ID_PREFIX + after, _PAGE),
    )
    return list(_statuses(job, rows))


def _statuses(job: str, rows: list[tuple[Any, ...]]) -> Iterator[tuple[ScheduleStatus, Payload]]:
    for id, rule, text, switch, paused, owner, due, sent, body, details in rows:
        record = rules.read_record(text)
        state = rules.state_of(record, Orders(switch, bool(paused)), running=owner is not None)
        try:
            schedule = rules.read_rule(rule)
        except Unreadable:
            in_words = rule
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
        yield status, Payload(body, Details.read(details).types)
