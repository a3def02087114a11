"""When the main loop wakes and reconciles."""

import math

from supervisor.timing import FAST_TICK, SLOW_TICK, Timing


def reconciled(*, is_steady, deadline=math.inf):
    timing = Timing(0)
    timing.begin_reconciling()
    timing.end_reconciling(0, is_steady=is_steady, deadline=deadline)
    return timing


def first_tick_that_reconciles(timing):
    return next(now for now in range(1, 60) if timing.must_reconcile(now, has_ticked=True))


def test_a_steady_host_ticks_slowly_and_skips_reconciling_until_a_deadline():
    assert reconciled(is_steady=True).next_tick(5, math.inf) == SLOW_TICK
    assert first_tick_that_reconciles(reconciled(is_steady=True)) == 4
    assert first_tick_that_reconciles(reconciled(is_steady=True, deadline=2)) == 2


def test_a_changing_host_reconciles_at_each_fast_tick_and_not_between():
    timing = reconciled(is_steady=False)
    assert timing.next_tick(5, math.inf) == FAST_TICK
    assert timing.must_reconcile(FAST_TICK, has_ticked=True)
    assert not timing.must_reconcile(FAST_TICK, has_ticked=False)


def test_an_overdue_reseed_brings_the_tick_forward_without_making_the_loop_spin():
    assert [reconciled(is_steady=True).next_tick(5, reseed) for reseed in (0.5, -3)] == [0.5, FAST_TICK]


def test_what_becomes_urgent_while_it_reconciles_causes_another_round_at_once():
    timing = Timing(0)
    timing.begin_reconciling()
    timing.reconcile_now()
    timing.end_reconciling(0, is_steady=True, deadline=math.inf)
    assert timing.wait(0, SLOW_TICK, is_polling=False) == 0
    assert timing.must_reconcile(0, has_ticked=False)
