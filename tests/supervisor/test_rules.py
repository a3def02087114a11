"""The small rules: prefetch, backoff, blame, timeouts, scaling and reseeding."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.messages import topology
from actors.messages.envelope import Envelope
from actors.protocol.actor_messages import JobState
from actors.protocol.fleet_messages import HostReport, JobStatus
from actors.protocol.orders import Orders
from actors.protocol.run_table import Running, Stage
from actors.store import keys
from actors.tasks import prefetch
from supervisor.broker_watch.stalls import PROBE_EVERY, PROBED, Stalls
from supervisor.fleet import health
from supervisor.fleet.reseeding import Reseeder
from supervisor.processes import liveness
from supervisor.processes.liveness import Kill, Timeouts
from supervisor.processes.pool_rules import Backoff, Scaler


def test_prefetch_is_deep_for_quick_small_tasks_only():
    assert prefetch.wanted(1, runs=100, seconds=0.001, size=1000) == prefetch.MOST
    assert prefetch.wanted(4, runs=100, seconds=100, size=1000) == 4
    assert prefetch.wanted(1, runs=100, seconds=0.001, size=100 * 2**23) == 2


@given(st.floats(0, 3.2e8))
def test_a_timer_is_never_early_and_is_held_only_briefly(wait):
    hops = 0
    while timer_queue := topology.timer_queue_for(wait):
        wait, hops = wait - topology.TIMER_QUEUES[timer_queue], hops + 1
    assert 0 <= wait < 0.081
    assert hops < 110


def test_restarts_back_off_to_a_bound_and_start_afresh_after_a_steady_actor():
    backoff = Backoff()
    waits = [backoff.died(0, 0, "no", of_a_run=False) for _ in range(2000)]
    assert (waits[:4], waits[-1], backoff.crash_loop) == ([0, 0.25, 0.5, 1], 30, True)
    assert (backoff.died(0, 60, "no", of_a_run=False), backoff.crash_loop) == (0, False)


def running(token, stage=Stage.PLAIN, timeout=1):
    return Running(token, stage, 0, timeout, 0, 1, b"", b"")


def test_only_the_guilty_run_is_blamed():
    one, two = running(1), running(2)

    def blames(running, kill=None, cut_off=False):
        return liveness.blames(running, kill, cut_off=cut_off, loops=False)

    assert blames([one]) == {1: "died"}
    assert blames([one, two]) == {1: "suspect", 2: "suspect"}
    assert blames([one, two], Kill("timeout", "", (2,))) == {1: "interrupted", 2: "died"}
    assert blames([one], Kill("shutdown", "")) == {1: "stopped"}
    assert blames([one], cut_off=True) == {}


def test_a_late_run_is_interrupted_once_and_killed_when_its_neighbours_have_had_their_time():
    timeouts, runs = Timeouts(grace=30), [running(1), running(2, timeout=0)]
    measures = {now: timeouts.step(runs, now, silent=False) for now in (0.9, 1.1, 2, 2.2, 32, 32.2)}
    assert [now for now, each in measures.items() if each.interrupt == [1]] == [1.1]
    assert [now for now, each in measures.items() if each.retire] == [2.2, 32]
    assert [(now, each.kill.guilty) for now, each in measures.items() if each.kill] == [(32.2, (1,))]


@pytest.mark.parametrize(("stage", "silent"), [(Stage.ASYNC, False), (Stage.PLAIN, True)])
def test_runs_that_one_of_them_may_have_held_up_are_not_blamed_for_being_late(stage, silent):
    timeouts, runs = Timeouts(grace=30), [running(1, stage), running(2, stage)]
    timeouts.step(runs, 2, silent=silent)
    assert timeouts.step(runs, 3, silent=silent).kill.guilty == ()


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 8))))
def test_scaling_stays_within_bounds_and_never_shrinks_under_a_backlog(samples):
    scaler, before = Scaler(2, 8, 1), 2
    for second, (backlog, running) in enumerate(samples):
        wanted = scaler.decide(second * 4, backlog, running)
        assert 2 <= wanted <= 8
        assert wanted >= before or not (backlog or running >= before)
        before = wanted


def test_a_loop_is_reseeded_a_second_past_its_time_and_first_by_its_own_supervisor():
    own, other = Reseeder(), Reseeder()
    for reseeder in (own, other):
        reseeder.hear(
            JobState("job", "actor", "host", "waiting", active=True, awaited=77, next_run=5), 0, own=reseeder is own
        )
    assert [now / 2 for now in range(60) if own.take_lost(now / 2)] == [6, 8, 10]
    assert [now / 2 for now in range(60) if other.take_lost(now / 2)] == [7.5, 9.5]


@given(
    st.lists(
        st.builds(Orders, st.integers(0, 3), st.booleans(), st.integers(0, 3), st.integers(0, 3)),
        min_size=3,
        max_size=3,
    )
)
def test_orders_merge_the_same_in_any_order_and_a_new_one_wins_despite_a_slow_clock(three):
    a, b, c = three
    assert a.merge(b).merge(c) == c.merge(b.merge(a)).merge(a)
    assert a.merge(a.then("pause", 0)).paused
    assert not a.merge(a.then("resume", 0)).paused


def test_a_trigger_counts_once_on_a_host_that_first_hears_of_it_from_another():
    first = Orders().with_trigger_from(1000.5)
    assert Orders().merge(first).with_trigger_from(1000.5) == first
    assert first.with_trigger_from(999).trigger > first.trigger


def test_keys_outlast_what_a_spare_line_can_still_read():
    assert keys.prune_before(now=1e6, keep=10, horizons=[]) == 1e6 - 10
    assert keys.prune_before(now=1e6, keep=10, horizons=[5e5, 9e5]) < 5e5


def test_an_overdue_loop_is_unhealthy():
    job = JobStatus(name="job", kind="loop", state="waiting", actors=1, active=True, next_run=-7)
    status = health.combine("shop", [], [HostReport(id="", instance="", host="h", pid=1, jobs=[job])])
    assert status.problems == ["job: it is overdue by 7s"]


def test_a_host_whose_clock_is_an_hour_behind_does_not_park_a_short_wait_for_an_hour():
    retry = Envelope(b"{}", "id", 0, due=10_002, wait=2)
    assert (retry.hop(now=10_001), retry.hop(now=10_001 - 3600)) == (1, 5)


def test_a_timer_queue_is_stalled_only_after_a_silence_that_no_purge_explains():
    stalls = Stalls(0)
    for timer_queue in "50ms", "200ms", "900ms":
        stalls.hear(timer_queue, 30)
    assert stalls.stalled(35) == ["4s"]
    assert "55s" not in stalls.stalled(55 + PROBE_EVERY)
    assert stalls.stalled(100) == PROBED
