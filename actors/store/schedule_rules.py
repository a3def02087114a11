"""Reads and writes a stored schedule's rule, and decides when the schedule runs next.

A "slot" is one scheduled time. The planning is the same as for a loop, in `actors/scheduling/plan.py`.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from actors import options as check
from actors.errors import UsageError
from actors.formats import Unreadable, decode
from actors.protocol.loop_record import Over, Record
from actors.protocol.orders import Orders
from actors.retry import NextStep, Outcome, RetryPolicy
from actors.scheduling import cron, plan
from actors.scheduling.plan import LoopRules
from actors.scheduling.schedules import Schedule
from actors.store.rows import Change, Row
from actors.store.sql import as_json

ID_PREFIX = "schedule:"  # a schedule's row id is this and the schedule's name. No run's id begins like this
UNREADABLE = "unreadable"  # the outcome of a schedule whose rule a host could not read
_READ_AGAIN = 10.0  # seconds until an unreadable schedule is claimed again, perhaps by a host that can read it
_RECORDS = msgspec.json.Decoder(Record)


def write_rule(options: Mapping[str, Any]) -> str:
    """Checks a schedule's options, and returns the rule as stored. Equal rules give equal text, however written."""
    return check.schedule(options, "", "A schedule").write()


@functools.lru_cache(2000)
def read_rule(rule: str) -> Schedule:
    """Parses a stored rule. Raises `Unreadable`, for example for a time zone that only a newer host knows."""
    try:
        options = msgspec.json.decode(rule, type=dict[str, Any])
        if "tz" in options:
            options["tz"] = cron.stored_zone(str(options["tz"]))
        return check.schedule(options, "")
    except (UsageError, ValueError, msgspec.DecodeError) as error:
        raise Unreadable(f"its rule cannot be read: {error}") from None


def has_missed_a_slot(rule: str, due: float, now: float) -> bool:
    """Whether a slot that fell due at `due` has waited until after the next one."""
    try:
        return now > read_rule(rule).slots.after(due, due)
    except Unreadable:
        return False


def read_record(text: str | None) -> Record:
    """Parses a schedule's stored state. A missing or damaged one is read as empty, so that the schedule begins anew."""
    try:
        return decode(_RECORDS, text) if text else Record()
    except Unreadable:
        return Record()


def open_slot(id: str, text: str | None) -> str | None:
    """The run id of the schedule's current slot, if that slot has begun and is not over. `text` is the row's record."""
    record = read_record(text)
    return record.run_id(id.removeprefix(ID_PREFIX)) if record.again or record.over == Over.NO else None


def as_first_attempt(text: str | None) -> str:
    """The stored record, with the count of its slot's attempts started again."""
    return as_json(replace(read_record(text), attempt=1))


def _rules(row: Row, retry: RetryPolicy) -> LoopRules:
    assert row.rule
    return LoopRules(row.id.removeprefix(ID_PREFIX), replace(read_rule(row.rule), seed=row.id), retry, 0)


def counts_from_now(schedule: Schedule, record: Record, set_at: float) -> bool:
    """Whether a rule that waits for its first slot was set after the last slot. If so, it counts from `set_at`."""
    return schedule.waits_for_first_slot and record.slot < round(set_at, 3) and not record.again


def begin(row: Row, retry: RetryPolicy, now: float) -> tuple[Change, int]:
    """Returns what to write to a schedule's row that has just been claimed, and how many missed slots are dropped.

    If the change's state is "running", the slot in its record is to run. Otherwise nothing is due after all.
    """
    record = read_record(row.record)
    dropped = 0
    try:
        rules = _rules(row, retry)
    except Unreadable as error:
        streak = record.streak + (record.outcome != UNREADABLE)
        record = replace(record, outcome=UNREADABLE, error=str(error), streak=streak)
        return _waiting(row, record, now + _READ_AGAIN), 0
    if record.outcome == UNREADABLE:
        record = replace(record, outcome="", error="", streak=record.streak - 1)
    is_triggered = row.triggers > record.triggered
    if record.over == Over.NO:  # an interrupted slot runs again
        if not row.paused or row.ending or record.extra:
            return _running(row, record), 0
        if is_triggered:
            return _running(row, replace(record, triggered=row.triggers)), 0
        return _waiting(row, record, None), 0
    if counts_from_now(rules.schedule, record, row.sent):
        record = replace(record, slot=round(row.sent, 3))
    # If an operator triggers a schedule that has never run, its first slot runs, even if the schedule is paused.
    orders = replace(row.orders, paused=False) if is_triggered and not record.slot else row.orders
    while (next := plan.plan_next(rules, record, orders, now)) and next.start <= now + 0.001:
        dropped += next.dropped
        if next.runs:
            return _running(row, replace(next.record, over=Over.NO)), dropped
        record = next.record
    return _waiting(row, record, next and next.start), dropped


def next_start(id: str, rule: str, text: str | None, orders: Orders, set_at: float, due: float) -> float | None:
    """When the schedule whose row fell due at `due` should run, or None if it is paused or stopped.

    That can be after `due`, since a new or changed schedule's row is made due only for an actor to plan it.
    """
    record = read_record(text)
    try:
        schedule = replace(read_rule(rule), seed=id)
    except Unreadable:
        return due
    if record.over == Over.NO or orders.trigger > record.triggered:
        return due
    if counts_from_now(schedule, record, set_at):
        record = replace(record, slot=round(set_at, 3))
    next = plan.plan_next(LoopRules(id, schedule, RetryPolicy(), 0), record, orders, due)
    return next and max(due, next.start)


def may_start_until(row: Row, retry: RetryPolicy, lifetime: float | None, now: float) -> float:
    """Until when the slot that a claim would now find may start. It is `-inf` if no slot is due."""
    change, _ = begin(row, retry, max(now, row.due))
    if change.state != "running":
        return -math.inf
    return math.inf if row.ending else deadline(row, read_record(change.record), lifetime) or math.inf


def _running(row: Row, record: Record) -> Change:
    return replace(row.unchanged(), state="running", record=as_json(record), failing=int(record.streak > 0))


def _waiting(row: Row, record: Record, due: float | None) -> Change:
    """The change that gives the row back until `due`. A paused or stopped schedule has no `due`, and is parked."""
    change = replace(row.unchanged(), record=as_json(record), failing=int(record.streak > 0))
    return replace(change, state="parked") if due is None else replace(change, due=due, place=due)


def deadline(row: Row, record: Record, lifetime: float | None) -> float | None:
    """When the record's slot expires, counted from its start with the jitter. One that has begun never expires."""
    if not (lifetime and row.rule) or record.outcome in ("interrupted", "suspended"):
        return None
    return lifetime + (record.extra or replace(read_rule(row.rule), seed=row.id).start(record.slot))


def conclude(row: Row, retry: RetryPolicy, outcome: Outcome, now: float, draw: float) -> tuple[Change, NextStep, bool]:
    """Returns the change after a slot's attempt, the next step, and whether the attempt gets a dead letter.

    If several scheduled runs fail one after another, only the first gets a dead letter.
    """
    rules = _rules(row, retry)
    record, then = plan.conclude(rules, read_record(row.record), row.orders, outcome, now, draw)
    is_first = record.letter is not None
    record = replace(record, letter=None, error="" if then.kind == "suspended" else record.error)
    next = plan.plan_next(rules, record, row.orders, now)
    due = next and min(next.timer, next.start)
    return replace(_waiting(row, record, due), turn=row.turn + 1, lost=0, ending=None), then, is_first


def state_of(record: Record, orders: Orders, *, is_claimed: bool) -> str:
    """The schedule's state, as `ScheduleStatus` shows it.

    A claimed row does not always mean "running", since an actor also claims the row just to plan the next slot.
    """
    if is_claimed and record.over == Over.NO:
        return "running"
    if orders.paused:
        return "paused"
    return "stopped" if plan.is_stopped(record, orders) else "retrying" if record.again else "waiting"
