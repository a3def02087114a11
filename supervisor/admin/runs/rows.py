"""How commands choose tracked runs: by their ids, or by filters, a page at a time."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from actors.client import runs
from actors.store import status, tables
from actors.store.database import Database
from actors.store.sql import Rows, Statement
from actors.store.status import RunStatus
from supervisor.admin.where import Where

STATES = ("running", "waiting", "dead", "cancelled", "expired", "succeeded")
_PAGE = 1000
_FAR = 1e18  # a time that is later than any real one
_SHOWN_DIGITS = 12


@dataclasses.dataclass(frozen=True)
class Filter:
    states: Sequence[str] = STATES
    job: str | None = None
    older_than: float | None = None  # seconds since it was sent
    newer_than: float | None = None
    with_replaced: bool = True  # include runs that were cancelled because a later send or `runs move` replaced them
    where: Where = dataclasses.field(default_factory=Where)  # only for `first`


class Row(NamedTuple):
    """A run in a list."""

    status: RunStatus[str]
    keep: float | None
    details: str | None
    size: int  # of its body
    body: bytes | None  # None if it is long

    @staticmethod
    def read(columns: Sequence[Any]) -> "Row":
        return Row(status.read(columns[:-4]), *columns[-4:])


class RunRows:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._left_out: set[str] = set()

    def leave_out(self, jobs: set[str]) -> None:
        """Excludes these jobs' runs from all later pages."""
        self._left_out |= jobs

    def now(self) -> float:
        return float(self._db.execute("select $now")[0][0])

    def has_job(self, job: str) -> bool:
        return bool(self.first(Filter(job=job), 1))

    def first(self, chosen: Filter, most: int) -> list[Row]:
        """Returns up to `most` of the runs that match the filter.

        Running ones come first, then waiting ones by job and time, then dead ones from the newest. The other ended runs
        come last, beginning with those that the store keeps longest.
        """
        found: list[Row] = []
        values = self._values(chosen, self.now())
        for statement in _statements(chosen):
            if len(found) < most:
                found += map(Row.read, self._db.execute(statement, most=most - len(found), **values))
        return found

    def pages(self, chosen: Filter) -> Iterator[list[RunStatus[str]]]:
        """Yields all runs that match the filter, a page at a time.

        The caller must cancel, retry, drop or move each page before it takes the next. Runs that are sent or end
        meanwhile are left out, or a busy job would make this loop endless.
        """
        now = self.now()
        found_any = True
        while found_any:  # read again, since a run may have changed to a state that we have already read
            found_any = False
            for statement in _statements(chosen):
                keep = _FAR
                while rows := self._db.execute(
                    statement, most=_PAGE, **self._values(chosen, now) | {"untouched_since": now, "keep": keep}
                ):
                    found_any = "running" in chosen.states or "waiting" in chosen.states
                    # Ended runs are sorted by `keep`. Go on from the last, so as not to scan the same rows again.
                    keep = Row.read(rows[-1]).keep or _FAR
                    yield [Row.read(row).status for row in rows]

    def _values(self, chosen: Filter, now: float) -> dict[str, Any]:
        return {
            **chosen.where.condition(tables.listings.BODY)[1],
            "job": chosen.job,
            "states": [state for state in chosen.states if state in ("cancelled", "expired", "succeeded")],
            "with_replaced": int(chosen.with_replaced),
            "left_out": sorted(self._left_out),
            "sent_by": _FAR if chosen.older_than is None else now - chosen.older_than,
            "sent_since": 0 if chosen.newer_than is None else now - chosen.newer_than,
            "untouched_since": None,
            "keep": _FAR,
        }

    def count_replaced(self, chosen: Filter) -> dict[str, int]:
        """Counts the cancelled runs whose work has gone elsewhere, under "superseded" and "sent on"."""
        if "cancelled" not in chosen.states:
            return {}
        return dict(self._db.execute(tables.listings.COUNT_REPLACED, **self._values(chosen, self.now())))

    def count_waiting(self, job: str) -> int:
        return int(self._db.execute(tables.listings.COUNT_WAITING, job=job)[0][0])

    def open_steps(self, page: Sequence[RunStatus[str]]) -> defaultdict[tuple[str, str], Rows]:
        """The rows of the sleeps and waits in which these runs are suspended, by job and id."""
        found = defaultdict[tuple[str, str], Rows](list)
        for job, ids in by_job([run for run in page if run.state == "waiting" and run.started]).items():
            for row in self._db.execute(tables.steps.OPEN, job=job, ids=ids):
                found[job, row[0]].append(row[1:])
        return found

    def inputs(self, run: RunStatus[str]) -> tuple[Any, ...]:
        """Returns the run's body, its details, its key under a limit, and whether it has been asked to stop."""
        found = self._db.execute(tables.listings.INPUTS, id=run.id, job=run.job)
        return found[0] if found else (b"{}", None, None, 0)


def short_id(id: str) -> str:
    return id[:_SHOWN_DIGITS] if re.fullmatch("[0-9a-f]{32}", id) else id


def by_job(page: Sequence[RunStatus[str]]) -> dict[str, list[str]]:
    ids: dict[str, list[str]] = {}
    for run in page:
        ids.setdefault(run.job, []).append(run.id)
    return ids


@dataclasses.dataclass
class Cancellations:
    ended: int = 0  # runs that were waiting
    stopping: int = 0  # runs under way, which have been asked to stop
    to_wake: set[str] = dataclasses.field(default_factory=set)


def cancel_pages(db: Database, pages: Iterable[Sequence[RunStatus[str]]]) -> Cancellations:
    """Cancels the runs in these pages. The caller must then wake the jobs in the result's `to_wake`."""
    total = Cancellations()
    for page in pages:
        for job, ids in by_job(page).items():
            cancelled = runs.cancel(db, job, ids)
            total.ended += len(cancelled.ended)
            total.stopping += len(cancelled.stopping)
            total.to_wake |= {job, *cancelled.to_wake}
    return total


def _statements(chosen: Filter) -> Iterator[Statement]:
    """Yields the queries that together list the runs in the filter's states. Each reads one index."""
    test = chosen.where.condition(tables.listings.BODY)[0]
    if chosen.job is not None:
        test = f"job = :job and {test}"
    if "running" in chosen.states:
        yield tables.listings.RUNNING.statement(test)
    if "waiting" in chosen.states:
        yield tables.listings.WAITING.statement(test)
        yield tables.listings.PARKED.statement(test)
    if "dead" in chosen.states:
        yield tables.listings.DEAD.statement(test)
    if {"cancelled", "expired", "succeeded"}.intersection(chosen.states):
        yield tables.listings.ENDED.statement(test)
