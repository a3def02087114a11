"""Counts what waits in the store, for operators and for scaling. It reads in pages, and skips runs that have ended."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping

from actors.protocol.fleet_messages import StoreCounts, Waiting
from actors.protocol.orders import Orders
from actors.store import schedule_rules, tables
from actors.store.database import Database

_PAGE = 20_000
_MOST_COUNTED = 100_000  # the counts of failing schedules and of messages in the outbox stop here
_MOST_RULES = 200  # how many different rules of a page are read to find late or starved schedules
_NOTICEABLE = 1.0  # seconds of lateness below which no rule is read, since a busy task always has some row due
_BEFORE_ANY_TIME = -1e18


def steps(db: Database) -> Generator[None, None, StoreCounts]:
    """Counts the waiting runs, schedules, outbox messages and dead letters, and returns the counts.

    It yields between pages, so that the caller can do other work.
    """
    jobs = defaultdict[str, Waiting](Waiting)
    yield from _count_waiting(db, jobs)
    yield from _count_parked(db, jobs)
    letters = 0
    for count in letters_by_page(db):
        letters += count
        if count == _PAGE:
            yield
    with db.transaction():
        failing = db.queue(tables.runs.COUNT_FAILING, most=_MOST_COUNTED)
        outbox = db.queue(tables.outbox.COUNT, most=_MOST_COUNTED)
    for job, count in failing.rows:
        jobs[job].failing = count
    ((depth, age),) = outbox.rows
    return StoreCounts(dict(jobs), depth, max(0.0, age or 0.0), letters)


def letters_by_page(db: Database) -> Iterator[int]:
    """Yields how many dead letters each page has."""
    after = {"died": _BEFORE_ANY_TIME, "id": ""}
    while True:
        ((count,),) = db.execute(tables.letters.COUNT, most=_PAGE, **after)
        yield count
        if count < _PAGE:
            return
        last = db.execute(tables.letters.END_OF_PAGE, most=_PAGE, **after)
        if not last:
            return
        after = dict(zip(after, last[0], strict=True))


def _count_waiting(db: Database, jobs: defaultdict[str, Waiting]) -> Generator[None, None, None]:
    after = {"job": "", "keyed_by": "", "limit_key": "", "place": 0, "seq": 0}
    while True:
        page = db.execute(tables.runs.COUNT_WAITING, most=_PAGE, **after)
        oldest = defaultdict[str, float](float)
        for job, is_limited, is_schedule, is_due, count, late in page:
            waiting = jobs[job]
            waiting.schedules += count if is_schedule else 0
            waiting.later += 0 if is_due or is_schedule else count
            waiting.limited += count if is_due and is_limited else 0
            waiting.due += count if is_due and not is_limited else 0
            if is_schedule and not is_limited:
                oldest[job] = max(oldest[job], late)
        for job, late in _lateness(db, oldest, after).items():
            jobs[job].late = max(jobs[job].late, late)
        if any(is_limited and is_schedule and is_due for _, is_limited, is_schedule, is_due, *_ in page):
            for job, rule, due, late in db.execute(tables.runs.HELD_SCHEDULES, most=_PAGE, rules=_MOST_RULES, **after):
                if schedule_rules.has_missed_a_slot(rule, due, due + late):
                    jobs[job].starved = max(jobs[job].starved, late)
        if sum(columns[4] for columns in page) < _PAGE:
            return
        last = db.execute(tables.runs.END_OF_WAITING, most=_PAGE, **after)
        if not last:
            return
        after = dict(zip(after, last[0], strict=True))
        yield


def _lateness(db: Database, oldest: Mapping[str, float], after: Mapping[str, object]) -> Mapping[str, float]:
    """How late each job's schedules run, in one page. `oldest` is how long its oldest schedule's row has been due."""
    if max(oldest.values(), default=0) < _NOTICEABLE:
        return oldest
    rows = db.execute(tables.runs.DUE_SCHEDULES, most=_PAGE, rules=_MOST_RULES, **after)
    unread = 0.0
    if len(rows) == _MOST_RULES:  # those that were not read may be as late as the last that was
        *_, due, now = rows[-1]
        unread = now - due
    lateness = {job: min(late, unread) for job, late in oldest.items()}
    for job, id, rule, record, switch, paused, triggers, sent, due, now in rows:
        if start := schedule_rules.next_start(id, rule, record, Orders(switch, bool(paused), triggers), sent, due):
            lateness[job] = max(lateness.get(job, 0), now - start)
    return lateness


def _count_parked(db: Database, jobs: defaultdict[str, Waiting]) -> Generator[None, None, None]:
    after = {"job": "", "seq": 0}
    while True:
        page = db.execute(tables.runs.COUNT_PARKED, most=_PAGE, **after)
        for job, is_schedule, count in page:
            jobs[job].schedules += count if is_schedule else 0
            jobs[job].later += 0 if is_schedule else count
        if sum(count for _, _, count in page) < _PAGE:
            return
        last = db.execute(tables.runs.END_OF_PARKED, most=_PAGE, **after)
        if not last:
            return
        after = dict(zip(after, last[0], strict=True))
        yield
