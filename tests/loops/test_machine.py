"""The loop machine alone, with no broker and a clock that the test moves."""

from functools import partial

import pytest

from actors.durations import Now
from actors.loops.machine import Ack, LoopMachine, Publish, SetTimer, Start
from actors.protocol.exit_reports import ExitReports
from actors.protocol.loop_record import Timer
from actors.retry import SUCCEEDED, RetryPolicy
from actors.scheduling.plan import LoopRules
from actors.scheduling.schedules import Every, Schedule


def _act(machine, time):
    """Echoes each copy and ends each run at once. Gives all actions but acks and copies."""
    now, done = Now(time, time), []
    while actions := machine.step(now, worker_free=True):
        done += actions
        for action in actions:
            if isinstance(action, Publish):
                machine.on_copy(action.copy, action.copy.counter, False, now)
            elif isinstance(action, Start):
                machine.finished(SUCCEEDED, now)
    return [action for action in done if not isinstance(action, Ack | Publish)]


def test_an_early_timer_is_sent_on_and_a_stale_one_is_dropped():
    machine = LoopMachine("me", LoopRules("job", Schedule(Every(100)), RetryPolicy(), 60), ExitReports(), lambda: 0)
    act = partial(_act, machine)
    machine.subscribed(Now(1, 1))
    assert [type(action) for time in range(1, 80) for action in act(time)][::2] == [Start, SetTimer]
    machine.on_timer(Timer(54), 0, Now(80, 80))
    assert act(80) == []
    machine.on_timer(Timer(104), 0, Now(81, 81))
    assert act(81) == [SetTimer(Timer(104), "14s")]
    assert [action for time in range(82, 95) for action in act(time)] == []
    machine.on_timer(Timer(104), 0, Now(95, 95))
    assert [action for time in (*range(95, 104), 103.99) for action in act(time)] == []
    assert act(104)[0].due == 104


@pytest.mark.parametrize("missed", ["once", "skip"])
def test_an_actor_that_may_have_a_successor_drops_no_slot_before_a_new_echo(missed):
    rules = LoopRules("job", Schedule(Every(1), missed=missed), RetryPolicy(), 60)
    machine, time = LoopMachine("me", rules, ExitReports(), lambda: 0), 0
    machine.subscribed(Now(1, 1))
    while not machine.record.slot:
        _act(machine, time := time + 1)
    before, thawed = machine.record, Now(time + 4.5, time + 4.5)
    machine.on_timer(Timer(machine.awaited), 0, thawed)
    (asked,) = (action.copy for action in machine.step(thawed, worker_free=True) if isinstance(action, Publish))
    assert (asked.record, machine.step(thawed, worker_free=True)) == (before, [])
    machine.on_copy(asked, asked.counter, False, thawed)
    machine.step(thawed, worker_free=True)
    assert machine.record.slot == before.slot + 4


def test_a_slot_whose_announcement_was_taken_back_is_still_called_for_the_first_time():
    machine = LoopMachine("me", LoopRules("job", Schedule(Every(100)), RetryPolicy(), 60), ExitReports(), lambda: 0)
    machine.subscribed(Now(1, 1))
    assert [action.is_first for time in range(1, 9) for action in _act(machine, time) if type(action) is Start] == [
        True
    ]
    machine.on_timer(Timer(104), 0, Now(100, 100))
    _act(machine, 100)
    _act(machine, 103.99)
    assert machine.needs_worker
    machine.unsubscribed(Now(103.99, 103.99))
    machine.subscribed(Now(104, 104))
    starts = [action for time in range(104, 112) for action in _act(machine, time) if type(action) is Start]
    assert [(start.due, start.is_first) for start in starts] == [(104, True)]


def test_acks_go_out_with_the_next_copy_unless_many_wait():
    machine = LoopMachine("me", LoopRules("job", Schedule(Every(100)), RetryPolicy(), 60), ExitReports(), lambda: 0)
    machine.subscribed(Now(0, 0))
    machine.step(Now(0, 0), worker_free=True)
    for tag in range(12):
        machine.on_timer(Timer(1), tag, Now(1, 1))
    assert machine.step(Now(1, 1), worker_free=True) == [Ack(tag) for tag in range(10)]
    *acks, copy = machine.step(Now(5, 5), worker_free=True)
    assert (acks, type(copy)) == ([Ack(10), Ack(11)], Publish)


@pytest.mark.parametrize(("is_up_to_date", "expected"), [(True, [0, 30.5]), (False, [0, 5, 10, 15, 20, 25, 30])])
def test_a_standby_publishes_only_while_the_active_actor_is_silent_or_behind(is_up_to_date, expected):
    machine = LoopMachine("me", LoopRules("job", Schedule(Every(100)), RetryPolicy(), 60), ExitReports(), lambda: 0)
    machine.subscribed(Now(0, 0))
    published = []
    for time in (half / 2 for half in range(64)):
        if time % 5 == 0 and time <= 25:
            machine.hear_active(Now(time, time), is_up_to_date=is_up_to_date)
        published += [time for action in machine.step(Now(time, time), worker_free=True) if isinstance(action, Publish)]
    assert published == expected
