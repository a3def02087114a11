"""Schedules that are made at run time. Each is one row of the runs table, which is due at its next scheduled time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from actors import scopes
from actors.arguments import Payload
from actors.definitions import TaskDefinition
from actors.formats import Unreadable
from actors.protocol.orders import Orders
from actors.store import once, schedule_rules, tables
from actors.store.database import Database
from actors.store.rows import Details
from actors.store.sql import MOST_BYTES, Rows, Script
from actors.store.status import ScheduleStatus

_PAGE = 1000
Use = Callable[[Callable[[Database], Rows]], Rows]


class Address(NamedTuple):
    """Identifies a schedule by its job, the name that the caller gave it, and the caller's scope, such as a tenant.

    In the store, the name may have the scope added. `stored_name` finds that form, which the functions below take.
    """

    job: str
    name: str
    scope: str
    header: str  # the header that `App(scope=)` names

    @staticmethod
    def of(task: TaskDefinition[Any, Any], name: str, headers: Mapping[str, str] | None) -> "Address":
        header = task.app.scope
        scope = scopes.as_text(scopes.scope_in(headers, header), "a schedule's scope")
        return Address(task.name, name, scope, header)

    def stored_name(self) -> Script[str]:
        """Finds the name under which the schedule is stored, or should be.

        That is usually the name with the scope added. But a schedule that was made before the app set `scope=` keeps
        its plain name, and belongs to the scope in its stored headers.
        """
        if not self.header:
            return self.name
        qualified = scopes.qualified(self.name, self.scope)
        ids = [schedule_rules.ID_PREFIX + self.name, schedule_rules.ID_PREFIX + qualified]
        rows = yield tables.listings.SCHEDULE_DETAILS, {"job": self.job, "ids": ids}
        found = {id.removeprefix(schedule_rules.ID_PREFIX): _details(text) for id, text in rows}
        if qualified in found:
            return qualified
        owner = scopes.scope_in(found[self.name].headers, self.header) if self.name in found else scopes.NO_SCOPE
        return self.name if owner == self.scope else qualified


class Stored(NamedTuple):
    """A schedule as it was read from the store."""

    stored_name: str
    status: ScheduleStatus  # its `arguments` are empty; the caller decodes them from `payload`
    payload: Payload


def put(job: str, name: str, rule: str, payload: Payload, headers: dict[str, str] | None) -> Script[None]:
    """Creates or updates a schedule. The same values as before change nothing, so a stopped schedule stays stopped."""
    values = {"rule": rule, "body": payload.body, "details": Details(payload.types, headers).write()}
    _ = yield tables.runs.PUT_SCHEDULE, values | {"job": job, "id": schedule_rules.ID_PREFIX + name}


def remove(job: str, name: str) -> Script[bool]:
    """Removes a schedule, and returns whether it existed.

    If it is running, its row stays until the run ends, so that a new schedule of that name cannot overlap the run.
    """
    id = schedule_rules.ID_PREFIX + name
    rows = yield tables.runs.REMOVE_SCHEDULE, {"job": job, "id": id}
    if rows and rows[0][0] is None:
        for statement in tables.runs.DELETE, tables.steps.DELETE:
            _ = yield statement, {"job": job, "ids": [id]}
        if slot := schedule_rules.open_slot(id, rows[0][1]):
            yield from once.settling(job, [slot])
    return bool(rows)


def order(db: Database, job: str, name: str, what: Literal["pause", "resume", "trigger"]) -> bool:
    """Pauses, resumes or triggers a schedule, and returns whether it exists."""
    statement = tables.runs.TRIGGER_SCHEDULE if what == "trigger" else tables.runs.PAUSE_SCHEDULE
    return bool(db.execute(statement, job=job, id=schedule_rules.ID_PREFIX + name, paused=int(what == "pause")))


class Search(NamedTuple):
    """Narrows `pages`: a test in SQL with its parameters, where to begin, and the size of the first page."""

    test: str = tables.listings.IS_A_SCHEDULE
    values: Mapping[str, object] = {}
    after: str = ""  # a stored name
    page: int = _PAGE


def pages(
    use: Use, job: str, header: str, scope: str | None = None, search: Search | None = None
) -> Iterator[list[Stored]]:
    """Yields pages of a job's schedules, sorted by name: those of one scope, or all if `scope` is None.

    `use` calls a function with the database.
    """
    search = search or Search()
    suffix = "" if scope is None else scopes.qualified("", scope)
    after = schedule_rules.ID_PREFIX + search.after
    values = {**search.values, "job": job, "suffix": suffix, "most": search.page, "bytes": MOST_BYTES, "after": after}
    while True:
        rows = use(lambda db: db.execute(tables.listings.schedules(search.test), **values))
        if not rows:
            return
        page = [_read(job, header, columns) for columns in rows]
        yield [each for each in page if scope in (None, each.status.scope)]
        values.update(after=rows[-1][0], most=_PAGE)


def find(db: Database, job: str, header: str, stored_name: str) -> Stored | None:
    rows = db.execute(tables.listings.SCHEDULE_WITH_ID, job=job, id=schedule_rules.ID_PREFIX + stored_name)
    return _read(job, header, rows[0]) if rows else None


def named(db: Database, job: str, header: str, name: str) -> list[Stored]:
    """The job's schedules of this name, in every scope and letter case."""
    rows = db.execute(tables.listings.SCHEDULES_NAMED, job=job, id=schedule_rules.ID_PREFIX + name)
    found = [_read(job, header, columns) for columns in rows]
    return [each for each in found if each.status.name.lower() == name.lower()]


def _read(job: str, header: str, columns: Sequence[Any]) -> Stored:
    id, rule, text, switch, paused, row_state, due, sent, body, details = columns
    record = schedule_rules.read_record(text)
    due = None if row_state == "parked" else due
    state = schedule_rules.state_of(record, Orders(switch, bool(paused)), is_claimed=row_state == "running")
    try:
        schedule = schedule_rules.read_rule(rule)
    except Unreadable:
        in_words = rule
    else:
        in_words = str(schedule)
        if due and schedule_rules.counts_from_now(schedule, record, sent):  # no actor has planned it yet
            due = schedule.slots.after(sent, sent)
    stored_name = id.removeprefix(schedule_rules.ID_PREFIX)
    details = _details(details)
    name, scope = scopes.split(stored_name)
    status = ScheduleStatus(
        name=name,
        job=job,
        rule=in_words,
        arguments={},
        state=state,
        next_run=datetime.fromtimestamp(due, UTC) if due and state in ("waiting", "retrying") else None,
        last_slot=datetime.fromtimestamp(record.slot, UTC) if record.attempt else None,
        outcome=record.outcome,
        error=record.error,
        streak=record.streak,
        scope=scopes.scope_in(details.headers, header) if scope is None else scope,
    )
    return Stored(stored_name, status, Payload(body, details.types))


def _details(text: str | None) -> Details:
    try:
        return Details.read(text)
    except Unreadable:  # its runs will fail, but the schedule can still be listed, changed and removed
        return Details()
