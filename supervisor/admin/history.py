"""Searches history, which has each attempt and slot that has ended."""

import heapq
import itertools
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypedDict

import msgspec

from actors import scopes
from actors.durations import show
from actors.protocol.history import ROUTINE, ROUTINE_RATE, Entry
from actors.protocol.specs import JobSpec
from actors.retry import STEP_KINDS
from actors.store import tables
from actors.store.database import Database
from actors.store.sql import MOST_ROWS, as_datetime
from supervisor.admin import filters
from supervisor.admin.access import Access
from supervisor.admin.history_source import open_history
from supervisor.admin.pages import Page, read_position, write_position
from supervisor.admin.where import Where, WhereGiven
from supervisor.history import rows, rules
from supervisor.text import in_utc, timestamp

OUTCOMES = (*STEP_KINDS, "missed", "killed", "died")
FAILURES = ("retried", "dead", "killed", "died")  # the outcomes that `failed` stands for
_LAST_TIME = 1e12
_LAST_CHARACTER = "\U0010ffff"
_MOST_GAPS = 10
_CAUSES = {
    "rate": f"they came faster than an actor lists them, which is {ROUTINE_RATE} successes a second",
    "behind": "history could not be written",
}


class HistoryFilters(TypedDict, total=False):
    """Which entries to list. Each is also a flag of the `history` command."""

    job: str | None
    where: WhereGiven
    outcome: str | Iterable[str] | None  # among `OUTCOMES`, or "failed"
    id: str | None  # a run's id, or its beginning
    scope: filters.Scope
    newer_than: filters.Age
    older_than: filters.Age


class LogLine(msgspec.Struct, frozen=True):
    at: datetime
    level: str
    text: str


class HistoryEntry(msgspec.Struct, frozen=True, kw_only=True):
    """One attempt, some slots that were missed, or an actor's death."""

    job: str
    id: str
    attempt: int
    outcome: str  # one of `OUTCOMES`
    started: datetime
    ended: datetime
    duration: float | None  # None if the handler was not called
    slot: datetime | None  # for a loop or a stored schedule. Of missed slots, the earliest
    count: int  # how many slots were missed, and otherwise 1
    host: str
    scope: str
    arguments: str  # JSON, with secrets masked and large values replaced by their sizes
    error: str
    traceback: str
    log: list[LogLine]  # the last lines that a failed run logged or printed


class _Search(NamedTuple):
    """Which entries to list. `before` is a time and a key."""

    job: str | None
    where: Where
    outcomes: list[str]
    id: str
    scope: str | None
    since: float
    before: tuple[float, int]

    def entries(self, db: Database, expected: int) -> Iterator[Entry]:
        """The entries, from the newest. Each outcome or kind is read from its own part of an index."""
        kinds = [(int(outcome not in ROUTINE), outcome) for outcome in self.outcomes] or [(0, ""), (1, "")]
        streams = [self._of_kind(db, trouble, outcome, expected) for trouble, outcome in kinds]
        return heapq.merge(*streams, key=lambda entry: (entry.at, entry.key), reverse=True)

    def _of_kind(self, db: Database, trouble: int, outcome: str, expected: int) -> Iterator[Entry]:
        condition, patterns = self.where.condition("arguments")
        statement = tables.history.page(
            of_job=self.job is not None,
            by_id=bool(self.id),
            by_outcome=outcome not in ("", "succeeded"),
            by_scope=self.scope is not None,
            condition=condition,
        )
        values: dict[str, Any] = {"job": self.job, "trouble": trouble, "outcome": outcome, "scope": self.scope}
        values |= {"id": self.id, "last_id": self.id + _LAST_CHARACTER, "since": self.since, **patterns}
        at, key = self.before
        most = min(expected, MOST_ROWS)
        while True:
            page = [rows.read(columns) for columns in db.execute(statement, at=at, key=key, most=most, **values)]
            yield from (entry for entry in page if self.where.matches(entry.arguments))
            if len(page) < most:
                return
            at, key = page[-1].at, page[-1].key
            most = MOST_ROWS

    def gaps(self, db: Database, since: float) -> list[str]:
        """Describes the runs from `since` on that might have been listed, but were only counted."""
        found = db.execute(tables.history.GAPS, job=self.job, since=since, until=self.before[0])
        notes = [
            f"Gap: {count:,} more of {job} ({outcome}), from {timestamp(as_datetime(first))} to"
            f" {in_utc(as_datetime(last))}. They were only counted, since {_CAUSES.get(cause, cause)}."
            for job, outcome, cause, count, first, last in sorted(found, key=lambda gap: -gap[-1])
            if outcome in self.outcomes or not self.outcomes
        ]
        if len(notes) > _MOST_GAPS:
            notes[_MOST_GAPS:] = [f"There are {len(notes) - _MOST_GAPS:,} more gaps. Choose a job to see its own."]
        return notes


def search(access: Access, given: HistoryFilters, count: int, after: str | None) -> Page[HistoryEntry]:
    filters.check_names(given, HistoryFilters)
    app = access.spec()
    now = time.time()
    job = given.get("job")
    scope = given.get("scope")
    newer = filters.age(given.get("newer_than"), "--newer-than")
    older = filters.age(given.get("older_than"), "--older-than")
    before = (_LAST_TIME if older is None else now - older, 0)
    filters.count_of(count)
    with open_history(access) as source:
        job = None if job is None else filters.job_named(job, app, source.has_job)
        jobs = filters.jobs_meant(job, app)
        chosen = _Search(
            job=job,
            where=Where.read(given.get("where"), jobs),
            outcomes=_outcomes(given.get("outcome")),
            id=filters.id_prefix(given.get("id")),
            scope=None if scope is None else scopes.as_text(scope, "a scope"),
            since=0 if newer is None else now - newer,
            before=before if after is None else min(before, read_position(after, tuple[float, int])),
        )
        found = list(itertools.islice(chosen.entries(source.db, count + 1), count + 1)) if source.db else []
        last = found[count - 1] if len(found) > count else None
        notes = source.notes + (chosen.gaps(source.db, last.at if last else chosen.since) if source.db else [])
    if not found:
        chosen.where.check_names(jobs)
        notes += _why_none(jobs)
    next = write_position((last.at, last.key)) if last else None
    return Page([_shown(entry) for entry in found[:count]], next, notes)


def _outcomes(given: str | Iterable[str] | None) -> list[str]:
    words = filters.words_among(given, ("failed", *OUTCOMES), "--outcome")
    return list(dict.fromkeys(each for word in words for each in (FAILURES if word == "failed" else [word])))


def _why_none(jobs: Sequence[JobSpec]) -> list[str]:
    notes = [f"History keeps {show(rules.KEEP)}, and up to {rules.MOST_ENTRIES:,} entries of each job."]
    if names := [job.name for job in jobs if not job.has_history]:
        notes.append(f"history=False is set for {', '.join(names[:10])}{', and others' * (len(names) > 10)}.")
    return notes


def _shown(entry: Entry) -> HistoryEntry:
    return HistoryEntry(
        job=entry.job,
        id=entry.id,
        attempt=entry.attempt,
        outcome=entry.outcome,
        started=as_datetime(entry.at - (entry.duration or 0)),
        ended=as_datetime(entry.at),
        duration=entry.duration,
        slot=None if entry.slot is None else as_datetime(entry.slot),
        count=entry.count,
        host=entry.host,
        scope=entry.scope,
        arguments=entry.arguments,
        error=entry.error,
        traceback=entry.traceback,
        log=[LogLine(as_datetime(at), logging.getLevelName(level).lower(), text) for at, level, text in entry.log],
    )
