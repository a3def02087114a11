"""The SQL with which commands choose tracked runs and change many at once. Each query follows an index."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from actors.protocol.specs import AppSpec
from actors.store.database import Database
from actors.store.sql import Rows, listed
from actors.tracked import lanes, runs, status
from actors.tracked.rows import KEEP_OTHERS, Details
from actors.tracked.status import RunStatus

STATES = ("running", "waiting", "dead", "cancelled", "expired", "succeeded")
_PAGE = 2000
_LATEST_FIRST = "keep desc"
_REVIVED = "revived letter "  # and a run's id: a record in the inbox, which outlasts the run's row


@dataclasses.dataclass(frozen=True)
class Filter:
    states: Sequence[str] = STATES
    job: str | None = None
    older_than: float | None = None  # seconds since it was sent
    newer_than: float | None = None


class RunRows:
    def __init__(self, db: Database, app: AppSpec) -> None:
        self._db, self._app = db, app.name
        self._sharers = {job.name: job.sharers for job in app.jobs}
        # Schedules and spare lines' retries are in the same table.
        self._runs = "perennial_runs where app = ? and rule is null and not (job IN_LIST)"
        self._left_out = {job.name for job in app.jobs if job.kind == "spare line"}

    def leave_out(self, jobs: set[str]) -> None:
        self._left_out |= jobs

    @property
    def _values(self) -> tuple[str, str]:
        return self._app, listed(self._left_out)

    def now(self) -> float:
        return float(self._db.execute("select NOW")[0][0])

    def has_job(self, job: str) -> bool:
        return bool(self.first(Filter(job=job), 1))

    def named(self, id: str, *, by_prefix: bool) -> list[RunStatus[str]]:
        """An event's id names a run of each subscriber. A prefix gives enough rows to tell if it fits several ids."""
        if not by_prefix:
            return self._select("id = ? order by job", id)
        # The range is for the index. It holds the letters and digits in any collation.
        return self._select(
            "id >= ? and id <= ? and substr(id, 1, ?) = ? order by id limit 5001", id, f"{id}zzzz", len(id), id
        )

    def first(self, chosen: Filter, most: int) -> list[RunStatus[str]]:
        """Those that run, then those that wait, by job and time, then the dead, then the others, from the latest."""
        found, now = list[RunStatus[str]](), self.now()
        for where, order, values in _parts(chosen, now):
            if len(found) < most:
                found += self._select(f"{where} order by {order} limit ?", *values, most - len(found))
        return found

    def pages(self, chosen: Filter) -> Iterator[list[RunStatus[str]]]:
        """All of them, for a caller that cancels, retries or drops each page before it takes the next.

        What is sent or ends meanwhile is left out, so that a busy job cannot keep the caller going.
        """
        now, found_any = self.now(), True
        untouched = "(ended is null and cancelled = 0 and sent <= ? or ended <= ? and (keep is null or keep > NOW))"
        while found_any:  # once more, for a run that has moved to an index that we had been through
            found_any = False
            for where, order, values in _parts(chosen, now):
                # Most rows there have succeeded, so each page goes on from the last, and does not pass them again.
                onward = f" and keep <= ? order by {order}" if order == _LATEST_FIRST else ""
                statement, bound = f"{where} and {untouched}{onward} limit {_PAGE}", [1e18] if onward else []
                while rows := self._rows(statement, *values, now, now, *bound):
                    found_any = "running" in chosen.states or "waiting" in chosen.states
                    bound = [rows[-1][-1]] if onward else []
                    yield [status.read(row[:-1]) for row in rows]

    def _rows(self, where: str, *values: object) -> Rows:
        return self._db.execute(f"select {status.COLUMNS}, keep from {self._runs} and {where}", *self._values, *values)

    def _select(self, where: str, *values: object) -> list[RunStatus[str]]:
        return [status.read(row[:-1]) for row in self._rows(where, *values)]

    def count_waiting(self, job: str) -> int:
        return sum(
            self._db.execute(f"select count(*) from {self._runs} and {where}", *self._values, *values)[0][0]
            for where, _, values in _parts(Filter(["waiting"], job), 0)
        )

    def inputs(self, run: RunStatus[str]) -> tuple[Any, ...]:
        """Its body, its details, its key under a limit, and whether it has been asked to stop."""
        statement = "select body, details, key, cancelled from perennial_runs where id = ? and job = ? and app = ?"
        return next(iter(self._db.execute(statement, run.id, run.job, self._app)), (b"{}", None, None, 0))

    def awaited_by(self, run: RunStatus[str]) -> list[RunStatus[str]]:
        return runs.awaited_by(self._db, self._app, run.job, run.id)

    def cancel_waiting(self, job: str, ids: Sequence[str]) -> set[str]:
        """Gives those that no actor had claimed."""
        sharers = self._sharers.get(job) or [job]
        with self._db.transaction(lock=lanes.lock_of(self._app, sharers)):
            rows = self._db.execute(
                "update perennial_runs set state = 'cancelled', cancelled = 1, ended = NOW, keep = NOW + ?"
                " where id IN_LIST and job = ? and app = ? and owner is null and ended is null returning id, key",
                *(KEEP_OTHERS, listed(ids), job, self._app),
            )
            lanes.reopen(self._db, self._app, sharers, {key for _, key in rows if key is not None})
        return {id for id, _ in rows}

    def cancel(self, job: str, id: str) -> None:
        runs.cancel(self._db, self._app, job, id, self._sharers.get(job, ()))

    def retry(self, run: RunStatus[str]) -> bool:
        """A dead run's letter may outlast the row, so a record says that it must not be replayed."""
        with self._db.transaction():
            if (is_retried := runs.retry(self._db, self._app, run.job, run.id, [run.state])) and run.state == "dead":
                self._db.execute(
                    "insert into perennial_inbox (app, job, mark) values (?, ?, ?) on conflict do nothing",
                    *(self._app, run.job, _REVIVED + run.id),
                )
        return is_retried

    def drop(self, job: str, ids: Sequence[str]) -> int:
        """Lets runs that have ended be pruned, and gives how many."""
        # With `ended is not null`, SQLite would walk the index of all runs that have ended.
        statement = "update perennial_runs set keep = 0 where id IN_LIST and job = ? and app = ? and ended + 0 > 0"
        return len(self._db.execute(f"{statement} returning 1", listed(ids), job, self._app))

    # For dead letters

    def revived(self, job: str, ids: Sequence[str]) -> set[str]:
        """Those that have been started afresh since their letters were made, and have not died again."""
        rows = self._db.execute(
            "select id, state, details from perennial_runs where id IN_LIST and job = ? and app = ?",
            *(listed(ids), job, self._app),
        )
        marks = self._db.execute(
            "select mark from perennial_inbox where mark IN_LIST and job = ? and app = ?",
            *(listed(_REVIVED + id for id in ids), job, self._app),
        )
        pruned = {mark.removeprefix(_REVIVED) for (mark,) in marks}.difference(id for id, _, _ in rows)
        return pruned | {id for id, state, details in rows if state != "dead" and Details.read(details).replayed}

    def forget_dead(self, job: str, ids: Sequence[str]) -> None:
        runs.forget_dead(self._db, self._app, job, ids)

    def forget_letters(self, job: str, ids: Sequence[str]) -> None:
        """Lets the records that `retry` has made be pruned, once the letters have gone."""
        self._db.execute(
            "update perennial_inbox set keep = NOW + ? where mark IN_LIST and job = ? and app = ?",
            *(KEEP_OTHERS, listed(_REVIVED + id for id in ids), job, self._app),
        )


def by_job(page: Sequence[RunStatus[str]]) -> dict[str, list[str]]:
    ids: dict[str, list[str]] = {}
    for run in page:
        ids.setdefault(run.job, []).append(run.id)
    return ids


def _parts(chosen: Filter, now: float) -> Iterator[tuple[str, str, list[object]]]:
    """For each index that holds some of the states: a condition, the order, and the condition's values."""
    filters = {
        " and job = ?": chosen.job,
        " and sent <= ?": None if chosen.older_than is None else now - chosen.older_than,
        " and sent >= ?": None if chosen.newer_than is None else now - chosen.newer_than,
    }
    more = "".join(text for text, value in filters.items() if value is not None)
    values: list[object] = [value for value in filters.values() if value is not None]
    if "running" in chosen.states:
        yield f"state = 'running'{more}", "job, started", values
    if "waiting" in chosen.states:
        yield f"state = 'waiting' and key is null{more}", "job, due, seq", values
        yield f"state = 'waiting' and key is not null{more}", "job, key, due, seq", values
    if "dead" in chosen.states:
        yield f"ended is not null and keep is null and state = 'dead'{more}", "ended desc", values
    if others := [state for state in chosen.states if state in ("cancelled", "expired", "succeeded")]:
        yield f"ended is not null and keep > ? and state IN_LIST{more}", _LATEST_FIRST, [now, listed(others), *values]
