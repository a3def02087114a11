"""A stored schedule's rule, and what its row does next. It follows a loop's rules, from `actors/loops/plan.py`."""

import functools
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from actors import options as check
from actors.errors import UsageError
from actors.formats import Unreadable
from actors.loops import cron, plan
from actors.loops.plan import LoopRules
from actors.loops.record import Over, Record
from actors.loops.schedules import Between, Cron, Every, Schedule
from actors.protocol.orders import Orders
from actors.retry import NextStep, Outcome, RetryPolicy
from actors.tracked.rows import Change, Row, write

ID_PREFIX = "schedule:"  # of its row's id, which its name follows
REMOVED = ""  # the rule of a schedule that was removed during a run
UNREADABLE = "unreadable"  # the outcome of a schedule whose rule a host could not read
_READ_AGAIN = 10.0  # another host may be able to
_RECORDS = msgspec.json.Decoder(Record)


def write_rule(options: Mapping[str, Any]) -> str:
    """Checks the options. Equal rules give equal text, however they were spelt."""
    schedule = check.schedule(options, "", "A schedule")
    match schedule.slots:
        case Every(period):
            rule: dict[str, object] = {"every": period}
        case Between(gap):
            rule = {"between": gap}
        case Cron(line, tz):
            rule = {"cron": line, "tz": cron.name_to_store(tz)}
    rule |= {"missed": schedule.missed} if schedule.missed != "once" else {}
    return write(rule | ({"jitter": schedule.jitter} if schedule.jitter else {}))


@functools.lru_cache(2000)
def read_rule(rule: str) -> Schedule:
    """Raises `Unreadable`, as for a zone that only a newer host knows."""
    try:
        options = msgspec.json.decode(rule, type=dict[str, Any])
        if "tz" in options:
            options["tz"] = cron.stored_zone(str(options["tz"]))
        return check.schedule(options, "")
    except (UsageError, ValueError, msgspec.DecodeError) as error:
        raise Unreadable(f"its rule cannot be read: {error}") from None


def read_record(text: str | None) -> Record:
    return _RECORDS.decode(text) if text else Record()


def _rules(row: Row, retry: RetryPolicy) -> LoopRules:
    assert row.rule
    return LoopRules(row.id.removeprefix(ID_PREFIX), replace(read_rule(row.rule), seed=row.id), retry, 0)


def counts_from_now(schedule: Schedule, record: Record, set_at: float) -> bool:
    """Whether a calendar's rule has been set since the last slot. Its slots then count from that moment."""
    return schedule.follows_calendar and record.slot < round(set_at, 3) and not record.again


def begin(row: Row, retry: RetryPolicy, now: float) -> tuple[Change, int]:
    """What to write to a row that has just been claimed, and how many slots that drops.

    If the state stays "running", its record's slot is to run. Otherwise nothing is due after all.
    """
    record, change, dropped = read_record(row.record), row.unchanged(), 0
    try:
        rules = _rules(row, retry)
    except Unreadable as error:
        streak = record.streak + (record.outcome != UNREADABLE)
        record = replace(record, outcome=UNREADABLE, error=str(error), streak=streak)
        return replace(change, due=now + _READ_AGAIN, record=write(record)), 0
    if record.outcome == UNREADABLE:
        record = replace(record, outcome="", error="", streak=record.streak - 1)
    if record.over == Over.NO:  # an interrupted slot runs again
        waits = row.paused and not row.ending and not record.extra
        return replace(change, due=None) if waits else replace(change, state="running"), 0
    if counts_from_now(rules.schedule, record, row.sent):
        record = replace(record, slot=round(row.sent, 3))
    while (next := plan.plan_next(rules, record, row.orders, now)) and next.start <= now + 0.001:
        dropped += next.dropped
        if next.runs:
            return replace(change, state="running", record=write(replace(next.record, over=Over.NO))), dropped
        record = next.record
    return replace(change, due=next and next.start, record=write(record)), dropped


def conclude(row: Row, retry: RetryPolicy, outcome: Outcome, now: float, draw: float) -> tuple[Change, NextStep, bool]:
    """Also says whether this failure is the first of a streak, which alone gets a dead letter."""
    rules = _rules(row, retry)
    record, then = plan.conclude(rules, read_record(row.record), row.orders, outcome, now, draw)
    is_first, record = record.letter is not None, replace(record, letter=None)
    next = plan.plan_next(rules, record, row.orders, now)
    due = next and min(next.timer, next.start)
    return replace(row.unchanged(), due=due, turn=row.turn + 1, ending=None, record=write(record)), then, is_first


def state_of(record: Record, orders: Orders, *, running: bool) -> str:
    if running:
        return "running"
    if orders.paused:
        return "paused"
    return "stopped" if plan.is_stopped(record, orders) else "retrying" if record.again else "waiting"
