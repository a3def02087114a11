"""Chooses the runs that an operator means, by their ids or by filters."""

from collections.abc import Iterable, Sequence
from typing import TypedDict

from actors.client import runs
from actors.client.tracking import clean_id
from actors.errors import UnknownRun, UsageError
from actors.protocol.specs import AppSpec
from actors.store.database import Database
from actors.store.status import RunStatus
from supervisor.admin import filters
from supervisor.admin.filters import PREFIX_HINT, SHORTEST_PREFIX, Age, complete_id
from supervisor.admin.pages import Changed
from supervisor.admin.runs.rows import STATES, Filter, RunRows, short_id

Run = RunStatus[str]


class RunFilters(TypedDict, total=False):
    """A run must pass all that are given."""

    job: str | None
    state: str | Iterable[str] | None
    older_than: Age  # since it was sent
    newer_than: Age
    count: int | None  # at most this many, in the order of the list


class Request:
    """The ids and filters as they were given. Reading them needs no store, so mistakes are reported first."""

    def __init__(self, ids: Iterable[str], given: RunFilters) -> None:
        filters.check_names(given, RunFilters)
        self.ids = filters.several(ids)
        self.job = given.get("job")
        self.count = filters.count_of(given.get("count"))
        self.states = filters.words_among(given.get("state"), STATES, "--state")
        self.older_than = filters.age(given.get("older_than"), "--older-than")
        self.newer_than = filters.age(given.get("newer_than"), "--newer-than")

    def check_for_change(self, verb: str, *, is_all: bool) -> None:
        is_filtered = bool(self.count or self.older_than is not None or self.newer_than is not None)
        if self.ids and (is_filtered or is_all):
            raise UsageError("Give ids or filters, not both. Only --job and --state go with ids.")
        if not (is_all or self.ids or is_filtered or self.states or self.job):
            raise UsageError(f"Say which runs to {verb}: their ids, filters such as --job JOB, or --all.")


class Choice:
    def __init__(self, request: Request, app: AppSpec, db: Database, states: Sequence[str]) -> None:
        """`states` are the states to select if the request has neither ids nor states."""
        self.request = request
        self.app = app
        self.db = db
        self.rows = RunRows(db)
        job = None if request.job is None else filters.stored_job(request.job, app, db, self.rows.has_job)
        self.filter = Filter(request.states or states, job, request.older_than, request.newer_than)
        self._left: list[Run] = []  # the named runs that cannot be changed, because of their state

    def named(self) -> list[Run]:
        """Returns the runs whose ids were given. It raises for an unknown id, so call it before changing anything."""
        found = {(run.job, run.id): run for id in self.request.ids for run in self._with_id(clean_id(id))}
        return list(found.values())

    def one(self) -> Run:
        """The run whose id was given. It raises if several subscribers have one with that id."""
        run, *others = self.named()
        if others:
            jobs = ", ".join(each.job for each in (run, *others))
            raise UsageError(f"That event has a run in each of {jobs}. Choose one with --job.")
        return run

    def _with_id(self, id: str) -> list[Run]:
        """Finds the runs with this id, or else with this prefix. The id may be written as a UUID, with dashes."""
        spellings = dict.fromkeys([id, id.lower().replace("-", "")])
        may_be_prefix = len(id.replace("-", "")) >= SHORTEST_PREFIX
        for by_prefix in (False, True) if may_be_prefix else (False,):
            for spelling in spellings:
                named = runs.named(self.db, spelling, by_prefix=by_prefix)
                found = [run for run in named if self.filter.job in (None, run.job)]
                if whole := complete_id(spelling, {run.id for run in found}, "runs"):
                    return [run for run in found if run.id == whole]
        owner = self.filter.job or self.app.name
        raise UnknownRun(f"{owner} has no run {id!r:.60}. `runs list` gives their ids, and {PREFIX_HINT}.")

    def pages(self, allowed: Sequence[str], verb: str) -> Iterable[list[Run]]:
        """Returns the chosen runs in pages. `allowed` are the states that the change can act on."""
        request = self.request
        if wrong := set(request.states) - set(allowed):
            raise UsageError(f"A run that is {min(wrong)} cannot be {verb}. --state takes {', '.join(allowed)} here.")
        if request.count:
            return [[row.status for row in self.rows.first(self.filter, request.count)]]
        if not request.ids:
            return self.rows.pages(self.filter)
        named = self.named()
        self._left = [run for run in named if run.state not in (request.states or allowed)]
        return [[run for run in named if run not in self._left]]

    def note_those_left(self, changed: Changed, hints: dict[str, str]) -> Changed:
        """Adds the named runs that were skipped because of their state, each with any hint for that state."""
        changed.left += len(self._left)
        changed.notes += [
            f"Left {short_id(run.id)} of {run.job}, whose state is {run.state}. {hints.get(run.state, '')}".rstrip()
            for run in self._left
        ]
        return changed
