"""Plans a loop's next run from its record, and updates the record when a run ends."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from actors.protocol.loop_record import FailedSlot, Over, Record
from actors.protocol.orders import Orders
from actors.retry import NextStep, Outcome, RetryPolicy, next_step
from actors.scheduling.schedules import Schedule


class LoopRules(Struct, frozen=True):
    """The options of a loop that its state machine needs."""

    name: str
    schedule: Schedule
    retry: RetryPolicy
    lease: float


class Plan(NamedTuple):
    """A loop's next run: when its timer is due, and when it starts."""

    timer: float  # when the timer is due. It stays the same while the loop waits, even if more slots go by
    start: float
    record: Record  # with the slot, the attempt and the trigger of the coming run
    dropped: int = 0  # how many missed slots are passed over
    runs: bool = True  # false if this slot is dropped too


def is_stopped(record: Record, orders: Orders) -> bool:
    """Whether the handler has raised `Stop`, and nobody has resumed the loop since."""
    return record.stopped is not None and (orders.paused or orders.switch <= record.stopped)


def plan_next(rules: LoopRules, record: Record, orders: Orders, now: float) -> Plan | None:
    """The next run of a loop whose last run is over, or None while it is paused or stopped."""
    if record.slot and orders.trigger > record.triggered:
        # If a retry or a snooze is waiting, the trigger runs that now instead of adding a run.
        work = record if record.again else replace(record, extra=round(now, 3), attempt=1)
        return Plan(now, now, replace(work, triggered=orders.trigger))
    if orders.paused or is_stopped(record, orders):
        return None
    record = replace(record, stopped=None)
    if record.again:
        return Plan(record.again, record.again, record)
    if not record.slot:
        slot = round(now, 3)
        return Plan(slot, slot, replace(record, slot=slot, attempt=1, triggered=orders.trigger))
    schedule = rules.schedule
    slot = schedule.slots.after(record.slot, record.ended)
    dropped = 0
    runs = True
    timer = schedule.start(slot)
    if now >= timer:
        slot, dropped, runs = schedule.choose(slot, now)
    return Plan(timer, schedule.start(slot), replace(record, slot=slot, attempt=1, extra=0), dropped, runs)


def anchor(record: Record, orders: Orders, now: float) -> Record:
    """The first record of a loop that does not run at once. Its `slot` is now, so the first run is at the next one."""
    # Assume that a trigger over a minute old was obeyed already, under a record that has since been lost.
    forgotten = orders.trigger < (now - 60) * 1000
    return replace(record, slot=round(now, 3), triggered=orders.trigger if forgotten else 0)


def conclude(
    rules: LoopRules, record: Record, orders: Orders, outcome: Outcome, now: float, draw: float
) -> tuple[Record, NextStep]:
    """Returns the record after its run has ended with `outcome`, and the next step.

    The first slot of a streak of failures gets a dead letter. `draw` is a random number for the retry's jitter.
    """
    first_failure = record.first_failure
    if outcome.kind == "failed":
        first_failure = rules.retry.first_failure(first_failure, record.attempt, now)
    then = next_step(outcome, record.attempt, rules.retry, draw, now - first_failure)
    record = replace(record, over=Over.YES, blame=None, outcome=then.kind, error=outcome.text)
    record = replace(record, first_failure=first_failure if then.attempt > 1 else 0)
    if then.wait is not None:
        return replace(record, again=round(now + then.wait, 3), attempt=then.attempt), then
    record = replace(record, again=0, ended=record.ended if record.extra else now)
    if then.kind == "stopped":
        return replace(record, stopped=orders.switch, streak=0), then
    if then.kind != "dead":
        return replace(record, streak=0, succeeded=max(0, now - record.offset)), then
    if not record.streak:
        at = max(0, now - record.offset)
        letter = FailedSlot(record.slot, record.run_id(rules.name), record.attempt, outcome.text, outcome.traceback, at)
        record = replace(record, letter=letter)
    return replace(record, streak=record.streak + 1), then


def rerun(record: Record, *, spend: bool) -> Record:
    """The record that makes an interrupted slot run again, even if that was its last attempt.

    If `spend` is true, the interrupted run counts as an attempt.
    """
    again = record.extra or record.slot
    return replace(
        record, over=Over.YES, blame=None, outcome="interrupted", again=again, attempt=record.attempt + spend
    )
