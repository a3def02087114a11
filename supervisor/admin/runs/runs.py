"""`Admin.runs`: finds, explains, cancels, retries, drops and moves tracked runs. It needs the store, and no broker."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Unpack

import msgspec

from actors.client import runs, signals
from actors.errors import UsageError
from actors.formats import Unreadable
from actors.masking import Mask
from actors.protocol.specs import AppSpec
from actors.store import tables
from actors.store.rows import Details
from actors.store.status import Progress, RunState, RunStatus
from supervisor.admin import filters
from supervisor.admin.access import Access
from supervisor.admin.pages import PAGE, Changed, Page, preview, read_position, write_position
from supervisor.admin.runs import changes, steps, waiting
from supervisor.admin.runs.changes import Moved
from supervisor.admin.runs.choice import Choice, Request, RunFilters
from supervisor.admin.runs.rows import STATES, Row, cancel_pages
from supervisor.admin.runs.steps import Step
from supervisor.admin.runs.waiting import Facts, LimitState, Wait
from supervisor.admin.where import Where, WhereGiven
from supervisor.fleet import health

_DEEPEST_PAGE = 10_000  # each page reads all runs before it again


class Run(msgspec.Struct, frozen=True, kw_only=True):
    """A run in a list. `RunStatus` explains its fields."""

    id: str
    job: str
    state: RunState
    attempt: int
    progress: Progress | None
    error: str
    sent: datetime
    due: datetime | None
    started: datetime | None
    ended: datetime | None
    arguments: str  # the start of their JSON, or their size if they are long
    signals: list[str]  # the names of the signals that it is suspended for


class WholeRun(Run, frozen=True, kw_only=True):
    key: str | None  # under its limit
    stopping: bool  # it has been asked to stop
    body: str  # all of its arguments' JSON
    result: msgspec.Raw | None
    headers: dict[str, str]
    after: list[Run]  # the runs that it was sent to wait for
    steps: list[Step]  # with its cursors, sleeps, waits and signals, oldest first
    waits_for: list[Wait]  # why it has not started. Empty unless it is waiting


class Runs:
    def __init__(self, access: Access) -> None:
        self._access = access

    def find(self, *, where: WhereGiven = None, after: str | None = None, **given: Unpack[RunFilters]) -> Page[Run]:
        """A page of the runs that pass the filters: the running, then the waiting, the dead, and the other ended."""
        request = Request((), given)
        start = read_position(after, int) if after else 0
        if not 0 <= start <= _DEEPEST_PAGE:
            raise UsageError(f"Pages go {_DEEPEST_PAGE:,} runs deep. Choose with filters.")
        end = start + (request.count or PAGE)
        with self._choose(request, STATES) as choice:
            jobs = filters.jobs_meant(choice.filter.job, choice.app)
            choice.filter = dataclasses.replace(choice.filter, where=Where.read(where, jobs))
            found = _first(choice, end + 1)
            shown = [
                (row.status, _mask(choice.app, row.status, row.body, row.details), row.size) for row in found[start:end]
            ]
            items = _listed(choice, shown)
        if not found:
            choice.filter.where.check_names(jobs)
        return Page(items, write_position(end) if len(found) > end else None)

    def get(self, id: str, *, job: str | None = None) -> WholeRun:
        """The run with this id, or whose id begins so. `job` chooses among the subscribers of an event."""
        with self._choose(Request([id], {"job": job}), STATES) as choice:
            run = choice.one()
            body, details, key, is_cancelled = choice.rows.inputs(run)
            awaited = runs.awaited_by(choice.db, run.job, run.id)
            mask = _mask(choice.app, run, body, details)
            found = choice.db.execute(tables.steps.LIST, job=run.job, run=run.id, longest=steps.LONGEST_VALUE)
            recorded = steps.read(found, mask)
            waits_for = self._why_it_waits(choice, run, awaited, recorded)
            awaited_signals = waiting.awaited_signals(run, recorded, choice.rows.now())
            after = _listed(choice, [(each, Mask(), 0) for each in awaited])
        return WholeRun(
            **_fields(run, mask, len(body)),
            signals=awaited_signals,
            key=mask.text(key) if key else None,
            stopping=bool(is_cancelled) and not run.has_ended,
            body=mask.body,
            result=_result(run, mask),
            headers=mask.headers,
            after=after,
            steps=recorded,
            waits_for=waits_for,
        )

    def cancel(self, ids: Iterable[str] = (), *, all: bool = False, **given: Unpack[RunFilters]) -> Changed:
        """Ends runs that wait, and asks those that are running to stop. Give ids, filters or `all=True`."""
        states = ("running", "waiting")
        with self._choose(_for_change("cancel", ids, given, all), states) as choice:
            done = cancel_pages(choice.db, choice.pages(states, "cancelled"))
        if done.to_wake:
            self._access.wake(done.to_wake)
        return choice.note_those_left(Changed(done.ended, stopping=done.stopping), {})

    def retry(
        self, ids: Iterable[str] = (), *, all: bool = False, afresh: bool = False, **given: Unpack[RunFilters]
    ) -> Changed:
        """Starts ended runs again. Filters choose dead ones, unless `state` is given.

        Each goes on from the steps, cursors and signals that it has, unless `afresh` forgets those.
        """
        with self._choose(_for_change("retry", ids, given, all), ["dead"]) as choice:
            return changes.retry(self._access, choice, afresh=afresh)

    def signal(self, id: str, name: str, value: object = None, *, job: str | None = None) -> bool:
        """Gives a run the value for its `receive(name)`, as `Task.signal` does."""
        text = signals.encoded(name, value, {})
        with self._choose(Request([id], {"job": job}), STATES) as choice:
            run = choice.one()
            with choice.db.transaction():
                is_new = choice.db.play(signals.add(run.job, run.id, name, text))
        self._access.wake([])
        return is_new

    def drop(self, ids: Iterable[str] = (), *, all: bool = False, **given: Unpack[RunFilters]) -> Changed:
        """Deletes ended runs. Filters choose dead ones, unless `state` is given."""
        with self._choose(_for_change("drop", ids, given, all), ["dead"]) as choice:
            return changes.drop(choice)

    def move(self, old: str, to: str | None = None) -> Moved:
        """Passes on the rows of a task that was renamed, or is no longer tracked."""
        with self._access.store() as db:
            return changes.move(self._access, db, old, to)

    @contextlib.contextmanager
    def _choose(self, request: Request, states: Sequence[str]) -> Iterator[Choice]:
        app = self._access.spec()
        with self._access.store() as db:
            yield Choice(request, app, db, states)

    def _why_it_waits(
        self, choice: Choice, run: RunStatus[str], awaited: list[RunStatus[str]], recorded: list[Step]
    ) -> list[Wait]:
        if run.state != "waiting":
            return []
        spec = next((job for job in choice.app.jobs if run.job == (job.handler or (job.is_tracked and job.name))), None)
        reports, trouble, _ = self._access.fleet.recent(within=1)
        job = health.of_job(spec, reports) if spec and not trouble else None
        found = choice.db.execute(tables.listings.LIMIT_STATE, job=run.job, id=run.id)
        limit_state = LimitState(*found[0]) if found else LimitState()
        return waiting.causes(Facts(run, choice.rows.now(), spec, job, awaited, limit_state, recorded))


def _for_change(verb: str, ids: Iterable[str], given: RunFilters, is_all: bool) -> Request:
    request = Request(ids, given)
    request.check_for_change(verb, is_all=is_all)
    return request


def _first(choice: Choice, most: int) -> list[Row]:
    """The first runs that pass the filters. The store's test of arguments passes a few too many, so it may repeat."""

    def matches(row: Row) -> bool:
        body = choice.rows.inputs(row.status)[0] if row.body is None else row.body
        return choice.filter.where.matches(_mask(choice.app, row.status, body, row.details).body)

    asked = most
    while True:
        rows = choice.rows.first(choice.filter, asked)
        found = list(filter(matches, rows)) if choice.filter.where else rows
        if len(found) >= most or len(rows) < asked:
            return found[:most]
        asked *= 4


def _mask(app: AppSpec, run: RunStatus[str], body: bytes | None, details: str | None) -> Mask:
    headers = None
    with contextlib.suppress(Unreadable):
        headers = Details.read(details).headers
    return Mask(bytes(body or b""), headers, filters.secrets_of(run.job, app))


def _listed(choice: Choice, found: Sequence[tuple[RunStatus[str], Mask, int]]) -> list[Run]:
    """Makes the items of a list. Each run comes with its mask, and the size of its arguments."""
    still_open = choice.rows.open_steps([run for run, _, _ in found])
    now = choice.rows.now()
    listed = []
    for run, mask, size in found:
        names = waiting.awaited_signals(run, steps.read(still_open[run.job, run.id], mask), now)
        listed.append(Run(**_fields(run, mask, size), signals=names))
    return listed


def _fields(run: RunStatus[str], mask: Mask, size: int) -> dict[str, Any]:
    """The fields of a `Run`, except for its `signals`."""
    fields = {name: getattr(run, name) for name in Run.__struct_fields__ if name not in ("arguments", "signals")}
    if run.progress:
        fields["progress"] = msgspec.structs.replace(run.progress, text=mask.text(run.progress.text))
    return fields | {"error": mask.text(run.error), "arguments": preview(mask, size)}


def _result(run: RunStatus[str], mask: Mask) -> msgspec.Raw | None:
    return msgspec.Raw(steps.as_json(run.result, mask)) if run.result else None
