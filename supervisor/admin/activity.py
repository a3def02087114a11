"""Reads history's totals over time, which charts show."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from actors.durations import Duration, seconds, show
from actors.errors import UsageError
from actors.store import tables
from actors.store.sql import Statement, as_datetime
from supervisor.admin import filters
from supervisor.admin.access import Access
from supervisor.admin.history_source import Source, open_history
from supervisor.history import rules

MOST_BUCKETS = 1000


class Bucket(msgspec.Struct, frozen=True, kw_only=True):
    """The attempts that ended in the `seconds` from `start`, including those that history has only counted."""

    start: datetime
    seconds: int
    succeeded: int = 0
    failed: int = 0
    missed: int = 0  # slots
    other: int = 0
    mean_duration: float | None = None
    longest: float | None = None


class _Axis(NamedTuple):
    """`size` buckets of `step` seconds from `since`, which are added up from the totals of `width` seconds."""

    width: int
    since: int
    step: int
    size: int

    @staticmethod
    def ending_now(period: Duration, buckets: int) -> "_Axis":
        length = seconds(period, "period", least=1)
        if length > rules.KEEP or not (isinstance(buckets, int) and 1 <= buckets <= MOST_BUCKETS):
            raise UsageError(f"Give a period of up to {show(rules.KEEP)}, and from 1 to {MOST_BUCKETS:,} buckets.")
        width = min(width for width, kept in rules.KEEP_TOTALS.items() if length <= kept)
        step = math.ceil(length / buckets / width) * width
        count = math.ceil(length / step)
        return _Axis(width, (int(time.time() // step) + 1 - count) * step, step, count)

    def buckets(self, sums: dict[int, Sequence[Any]]) -> list[Bucket]:
        return [self._bucket(index, sums.get(index)) for index in range(self.size)]

    def _bucket(self, index: int, sums: Sequence[Any] | None) -> Bucket:
        succeeded, failed, missed, other, timed, total, longest = sums or [0] * 7
        return Bucket(
            start=as_datetime(self.since + index * self.step),
            seconds=self.step,
            succeeded=int(succeeded),
            failed=int(failed),
            missed=int(missed),
            other=int(other),
            mean_duration=total / int(timed) if timed else None,
            longest=longest if timed else None,
        )


def _sums(source: Source, axis: _Axis, statement: Statement, job: str | None) -> dict[str, dict[int, Sequence[Any]]]:
    """By job and by bucket."""
    found = defaultdict[str, dict[int, Sequence[Any]]](dict)
    if source.db:
        for name, index, *sums in source.db.execute(
            statement, job=job, width=axis.width, since=axis.since, step=axis.step
        ):
            found[name][index] = sums
    return found


def of_job(access: Access, job: str | None, period: Duration, buckets: int) -> list[Bucket]:
    """With no job, it adds up all of them."""
    axis = _Axis.ending_now(period, buckets)
    with open_history(access) as source:
        job = None if job is None else filters.job_named(job, access.spec(), source.has_job)
        return axis.buckets(_sums(source, axis, tables.history.TOTALS, job)[""])


def by_job(access: Access, period: Duration, buckets: int) -> dict[str, list[Bucket]]:
    axis = _Axis.ending_now(period, buckets)
    with open_history(access) as source:
        sums = _sums(source, axis, tables.history.TOTALS_BY_JOB, None)
    return {job.name: axis.buckets(sums[job.name]) for job in access.spec().jobs}
