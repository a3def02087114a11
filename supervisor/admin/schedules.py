"""`Admin.schedules`: finds and controls stored schedules. It needs the store, and no broker."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Literal

import msgspec

from actors import scopes
from actors.client import schedules
from actors.client.schedules import Search, Stored
from actors.client.writing import schedule_name
from actors.errors import PerennialError, UsageError
from actors.masking import Mask
from actors.protocol.specs import AppSpec
from actors.store import sql, tables
from actors.store.database import Database
from actors.store.schedule_rules import ID_PREFIX
from supervisor.admin import filters
from supervisor.admin.access import Access
from supervisor.admin.errors import NotFound
from supervisor.admin.filters import Scope
from supervisor.admin.pages import PAGE, Changed, Page, read_position, write_position

Action = Literal["pause", "resume", "trigger", "remove"]
STATES = tuple(tables.listings.MAY_BE_IN_STATE)
_AT_ONCE = 200


class Schedule(msgspec.Struct, frozen=True):
    """`ScheduleStatus` explains its fields."""

    name: str
    job: str
    rule: str
    arguments: msgspec.Raw  # their JSON
    state: str
    next_run: datetime | None
    last_slot: datetime | None
    outcome: str
    error: str
    streak: int
    scope: str


class Schedules:
    def __init__(self, access: Access) -> None:
        self._access = access

    def find(
        self,
        *,
        job: str | None = None,
        scope: Scope = None,
        state: str | None = None,
        name: str | None = None,
        count: int = PAGE,
        after: str | None = None,
    ) -> Page[Schedule]:
        """A page of schedules, by task and name. `name` is a part of theirs, and `state` may also be "failing"."""
        filters.count_of(count)
        (state,) = filters.words_among(state, STATES, "--state")[:1] or [""]
        name = filters.text(name, "--name") or ""
        test = tables.listings.MAY_BE_IN_STATE.get(state, tables.listings.IS_A_SCHEDULE)
        if name:
            test += f" and lower(substr(id, {len(ID_PREFIX) + 1})) like lower(:name) escape '!'"
        first_job, last_name = read_position(after, tuple[str, str]) if after else ("", "")
        search = Search(test, {"name": sql.containing(name)}, last_name, min(count + 1, sql.MOST_ROWS))
        app = self._access.spec()
        with self._access.store() as db:
            chosen = (
                each
                for each in _Rows(app, db, job, scope).each(search, first_job)
                if state in ("", each.status.state) or (state == "failing" and each.status.streak)
            )
            found = list(itertools.islice(chosen, count + 1))
        last = found[count - 1] if len(found) > count else None
        next_page = write_position((last.status.job, last.stored_name)) if last else None
        return Page([_shown(each, app) for each in found[:count]], next_page)

    def get(self, job: str, name: str, *, scope: Scope = None) -> Schedule:
        app = self._access.spec()
        with self._access.store() as db:
            return _shown(_Rows(app, db, job, scope).one(name), app)

    def pause(self, job: str, names: Iterable[str] = (), *, all: bool = False, scope: Scope = None) -> Changed:
        """Starts no more slots of the task's schedules that have these names, or of all."""
        return self._change("pause", job, names, all, scope)

    def resume(self, job: str, names: Iterable[str] = (), *, all: bool = False, scope: Scope = None) -> Changed:
        """Undoes a pause, or a `Stop`."""
        return self._change("resume", job, names, all, scope)

    def trigger(self, job: str, names: Iterable[str] = (), *, all: bool = False, scope: Scope = None) -> Changed:
        """Runs the schedules now, without moving their slots."""
        return self._change("trigger", job, names, all, scope)

    def remove(self, job: str, names: Iterable[str] = (), *, all: bool = False, scope: Scope = None) -> Changed:
        return self._change("remove", job, names, all, scope)

    def _change(self, what: Action, job: str, names: Iterable[str], is_all: bool, scope: Scope) -> Changed:
        if bool(names := filters.several(names)) == is_all:
            raise UsageError(f"Say which of the task's schedules to {what}: their names, or --all.")
        app = self._access.spec()
        changed = Changed()
        with self._access.store() as db:
            rows = _Rows(app, db, job, scope)
            job = changed.job = rows.job
            if what in ("resume", "trigger") and not any(each.name == job and each.is_tracked for each in app.jobs):
                raise PerennialError(
                    f"{job} is no tracked task of this app, so nothing would run. Bring it back first."
                )
            # Look up all names first, so that an unknown one changes nothing.
            named = dict.fromkeys(rows.one(name).stored_name for name in names)
            chosen = iter(named) if named else (each.stored_name for each in rows.each(Search()))
            while batch := list(itertools.islice(chosen, _AT_ONCE)):
                with db.transaction():
                    for name in batch:
                        if what == "remove":
                            changed.done += db.play(schedules.remove(job, name))
                        else:
                            changed.done += schedules.order(db, job, name, what)
        self._access.wake([job])
        return changed


class _Rows:
    """The schedules of one task or of all, in one scope or in all."""

    def __init__(self, app: AppSpec, db: Database, job: str | None, scope: Scope) -> None:
        self.db = db
        self.job = "" if job is None else filters.stored_job(job, app, db, self._has_job)
        self._header = filters.scope_header(app)
        self._scope = None if scope is None else scopes.as_text(scope, "a scope")

    def _has_job(self, job: str) -> bool:
        return bool(self.db.execute(tables.runs.HAS_SCHEDULES, job=job))

    def _jobs(self, first: str) -> Iterator[str]:
        job = first
        if first:
            yield first
        while found := self.db.execute(tables.listings.NEXT_JOB_WITH_SCHEDULES, after=job):
            yield (job := found[0][0])

    def each(self, search: Search, first_job: str = "") -> Iterator[Stored]:
        for job in [self.job] if self.job else self._jobs(first_job):
            for page in schedules.pages(lambda function: function(self.db), job, self._header, self._scope, search):
                yield from page
            search = search._replace(after="")

    def one(self, given: str) -> Stored:
        """Finds a schedule by its name. The letter case may differ, if only one schedule then matches."""
        name = schedule_name(given)
        if self._scope is not None or not self._header:
            exact = name if self._scope is None else scopes.qualified(name, self._scope)
            if schedule := schedules.find(self.db, self.job, self._header, exact):
                return schedule
        found = schedules.named(self.db, self.job, self._header, name)
        found = [each for each in found if self._scope in (None, each.status.scope)]
        found = [each for each in found if each.status.name == name] or found
        owners = sorted({each.status.scope for each in found})
        if len(owners) > 1:
            raise UsageError(
                f"{self.job} has a schedule {name!r:.60} in {len(owners):,} scopes, such as {owners[0]!r:.60} and"
                f" {owners[-1]!r:.60}. Choose one with --scope."
            )
        if len(found) != 1:
            where = "" if self._scope is None else f" in the scope {self._scope!r:.60}"
            raise NotFound(f"{self.job} has no schedule {given!r:.60}{where}. `schedules list` gives their names.")
        return found[0]


def _shown(stored: Stored, app: AppSpec) -> Schedule:
    mask = Mask(bytes(stored.payload.body), None, filters.secrets_of(stored.status.job, app))
    arguments = msgspec.Raw(mask.body)
    try:
        msgspec.json.decode(arguments, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):  # a damaged row must not spoil the JSON of a whole list
        arguments = msgspec.Raw(msgspec.json.encode(mask.body))
    masked: dict[str, Any] = {"arguments": arguments, "error": mask.text(stored.status.error)}
    return Schedule(**dataclasses.asdict(stored.status) | masked)
