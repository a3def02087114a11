"""How commands choose tracked runs: by their ids, or by filters, a page at a time."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from actors.client import runs
from actors.store import status, tables
from actors.store.database import Database
from actors.store.sql import Statement
from actors.store.status import RunStatus

STATES = ("running", "waiting", "dead", "cancelled", "expired", "succeeded")
_PAGE = 2000
_FAR = 1e18  # a time that is later than any real one
_SHOWN_DIGITS = 12


@dataclasses.dataclass(frozen=True)
class Filter:
    states: Sequence[str] = STATES
    job: str | None = None
    older_than: float | None = None  # seconds since it was sent
    newer_than: float | None = None
    with_replaced: bool = True  # runs that were cancelled as superseded, or as sent on by `runs move`


class RunRows:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._left_out: set[str] = set()

    def leave_out(self, jobs: set[str]) -> None:
        """Later pages have no runs of these jobs."""
        self._left_out |= jobs

    def now(self) -> float:
        return float(self._db.execute("select $now")[0][0])

    def has_job(self, job: str) -> bool:
        return bool(self.first(Filter(job=job), 1))

    def named(self, id: str, *, by_prefix: bool) -> list[RunStatus[str]]:
        """The runs with this id. An event has one in each of its subscribers.

        With `by_prefix`, it gives only enough rows to tell whether several ids begin that way.
        """
        last = f"{id}zzzz" if by_prefix else id  # the range holds the letters and digits in any collation
        return [status.read(row) for row in self._db.execute(tables.listings.NAMED, id=id, last=last, length=len(id))]

    def first(self, chosen: Filter, most: int) -> list[RunStatus[str]]:
        """Those that run, then those that wait, by job and time, then the dead, then the others, from the latest."""
        found: list[RunStatus[str]] = []
        values = self._values(chosen, self.now())
        for statement in _statements(chosen):
            if len(found) < most:
                rows = self._db.execute(statement, most=most - len(found), **values)
                found += [status.read(row[:-1]) for row in rows]
        return found

    def pages(self, chosen: Filter) -> Iterator[list[RunStatus[str]]]:
        """All of them, for a caller that cancels, retries, drops or moves each page before it takes the next.

        What is sent or ends meanwhile is left out, so that a busy job cannot keep the caller going.
        """
        now = self.now()
        found_any = True
        while found_any:  # a run may have changed state, and so moved to an index that we have read already
            found_any = False
            for statement in _statements(chosen):
                keep = _FAR
                while rows := self._db.execute(
                    statement, most=_PAGE, **self._values(chosen, now) | {"untouched_since": now, "keep": keep}
                ):
                    found_any = "running" in chosen.states or "waiting" in chosen.states
                    keep = rows[-1][-1] or _FAR  # most rows there have succeeded, so a page goes on from the last
                    yield [status.read(row[:-1]) for row in rows]

    def _values(self, chosen: Filter, now: float) -> dict[str, Any]:
        return {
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

    def inputs(self, run: RunStatus[str]) -> tuple[Any, ...]:
        """Its body, its details, its key under a limit, and whether it has been asked to stop."""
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
    """The caller must then wake the jobs in `to_wake`."""
    total = Cancellations()
    for page in pages:
        for job, ids in by_job(page).items():
            cancelled = runs.cancel(db, job, ids)
            total.ended += len(cancelled.ended)
            total.stopping += len(cancelled.stopping)
            total.to_wake |= {job, *cancelled.to_wake}
    return total


def _statements(chosen: Filter) -> Iterator[Statement]:
    """One for each index that holds some of the states."""
    if "running" in chosen.states:
        yield tables.listings.RUNNING
    if "waiting" in chosen.states:
        yield tables.listings.WAITING
        yield tables.listings.PARKED
    if "dead" in chosen.states:
        yield tables.listings.DEAD
    if {"cancelled", "expired", "succeeded"}.intersection(chosen.states):
        yield tables.listings.ENDED
