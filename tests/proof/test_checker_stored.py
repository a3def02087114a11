"""The history checker on work in the store: what it finds, what it excuses, and where each excuse ends."""

import pytest

from tests.proof import history
from tests.proof.test_checker import AGAIN, AT_ONCE, ATTEMPTS, FINE, fault, judge, raised, ran, run, sent


def kinds(*parts, **options):
    """For a tracked job. Each part is an entry or a list of them."""
    entries = [entry for part in parts for entry in (part if isinstance(part, list) else [part])]
    return history.check([{"what": "tracked", "t": 0, "job": "task", **options}, *entries]).kinds


def entry(what, time=99, id="m", **fields):
    return {"what": what, "t": time, "job": "task", "id": id, **fields}


def limit(**terms):
    return {"what": "limit", "t": 0, "name": "limit", "jobs": ["task", "other"], **terms}


def of_key(limit_key, *when, **fields):
    first, *rest = ran(*when, **fields)
    return [first | {"limit_key": limit_key}, *rest]


def test_a_send_runs_if_and_only_if_its_transaction_commits():
    offered, committed = entry("offered", 1), entry("committed")
    assert kinds(offered) == kinds(offered, committed, ran(2)) == kinds(offered, sent(3), ran(2)) == FINE
    assert kinds(offered, committed) == {"lost task"}
    assert kinds(offered, ran(2)) == kinds(offered, ran(2, id="never offered")) == {"uncommitted send ran"}
    assert kinds(offered, committed, ran(0.5)) == {"run before its commit"}


def test_a_wiped_broker_excuses_no_tracked_run_and_no_stall_of_one():
    wipe = [fault("wipe_broker", 2, 30, target=None), {"what": "loss", "t": 30}]
    assert judge(sent(1), wipe).kinds == FINE
    assert kinds(sent(1), wipe) == {"lost task"}
    waits = [*ran(0, id="earlier"), sent(1), *ran(31)]
    assert kinds(waits, wipe, patience=10) == {"stalled job"}
    assert kinds(waits, fault("kill_store", 2, 30, target=None), patience=10) == FINE


@pytest.mark.parametrize(("effects", "found"), [(0, {"lost effect"}), (1, FINE), (2, {"repeated effect"})])
def test_a_run_that_returned_under_once_has_had_one_effect(effects, found):
    assert kinds(raised(1), ran(2), [entry("effect")] * effects, once=True) == found


@pytest.mark.parametrize(
    ("faults", "options", "found"),
    [
        ([], {}, AGAIN),
        ([fault("kill_supervisor", 1.5)], {}, FINE),
        ([fault("kill_supervisor", 1.5, target="c")], {}, AGAIN),
        ([fault("kill_supervisor", 4)], {}, AGAIN),
        ([fault("kill_supervisor", 4), fault("kill_store", 0.5, 5, target=None)], {}, FINE),
        ([fault("kill_supervisor", 4), fault("kill_store", 3, 5, target=None)], {}, AGAIN),
        ([fault("restart", 1.5)], {}, AGAIN),
        ([fault("restart", 4), fault("store_outage", 0.5, 5, target=None)], {}, FINE),
        ([fault("kill_actor", 1.5)], {}, AGAIN),
        ([fault("kill_actor", 1.5)], {"result": True}, AGAIN),
        ([fault("store_outage", 0.5, 30, target=None)], {}, AGAIN),
        ([fault("store_outage", 0.5, 70, target=None)], {}, FINE),
        ([fault("cut_links", 0.5, 70), fault("wipe_broker", 0.5, 70, target=None)], {}, AGAIN),
    ],
)
def test_a_tracked_run_may_repeat_only_if_its_ending_can_have_missed_the_store(faults, options, found):
    assert kinds(ran(1), ran(80, host="b"), faults, **options) == found


@pytest.mark.parametrize(("name", "since", "found"), [("s", 1, FINE), ("s", 5, AGAIN), ("another", 1, AGAIN)])
def test_the_ending_of_a_slot_waits_for_a_transaction_that_holds_its_schedule(name, since, found):
    slots = ran(1, id="s@1") + ran(40, id="s@1", host="b")
    assert kinds(slots, entry("held", 30, name=name, began=since), fault("erase_host", 20)) == found


@pytest.mark.parametrize(
    ("id", "began", "pid", "found"), [("m", 1.1, 1, AGAIN), ("x", 1.1, 1, FINE), ("x", 5, 1, AGAIN), ("m", 5, 2, FINE)]
)
def test_no_outage_excuses_a_repeat_once_its_actor_has_written_that_ending_or_a_later_one(id, began, pid, found):
    write = entry("stored", began + 0.1, id, began=began, host="a", pid=pid)
    trouble = [fault("store_outage", 1.5, 4), fault("store_outage", 6, 20), fault("kill_supervisor", 10)]
    assert kinds(ran(1), trouble, write, ran(30, host="b")) == found


def test_no_fault_excuses_two_runs_of_a_row_at_once():
    assert kinds(ran(1, 90), ran(80, host="b"), fault("freeze_host", 2, 89), fault("kill_supervisor", 3)) == AT_ONCE


@pytest.mark.parametrize(("killed", "twins", "found"), [(1.5, 1, FINE), (6, 1, AGAIN), (1.5, 0, AGAIN)])
def test_the_outbox_may_send_twice_only_after_a_fault_around_its_relay(killed, twins, found):
    twin = [entry("delivered", 1.9, again=False, twin=True, host="a", pid=1)] * twins
    story = sent(1, relayed=True), twin, ran(2), ran(2.5, host="b")
    assert judge(*story, fault("kill_store", killed, target=None)).kinds == found


@pytest.mark.parametrize(("faults", "found"), [([], AGAIN), ([fault("restart", 8, 9)], FINE)])
def test_a_twin_from_the_outbox_may_run_only_if_the_first_run_is_forgotten(faults, found):
    twin = entry("delivered", 12, again=False, twin=True, host="b", pid=1)
    story = sent(1, relayed=True), ran(2), fault("kill_store", 2.01, 20, target=None), twin, ran(12.1, host="b")
    assert judge(*story, faults).kinds == found


def test_a_twin_that_came_during_the_first_run_may_not_run_long_after_it():
    twin = entry("delivered", 2, again=False, twin=True, host="b", pid=1)
    story = sent(1, relayed=True), fault("kill_store", 1.5, 20, target=None), twin, ran(2, 3)
    assert judge(*story, ran(12, host="b")).kinds == AGAIN


def test_one_fault_excuses_one_repeat_of_a_tracked_run():
    assert kinds(ran(1), fault("kill_supervisor", 1.5), ran(9, pid=2)) == FINE
    assert kinds(ran(1), fault("kill_supervisor", 1.5), ran(9, pid=2), ran(20, pid=2)) == AGAIN


@pytest.mark.parametrize(("ended", "found"), [(1.1, AGAIN), (9.1, FINE)])
def test_no_fault_excuses_a_repeat_once_the_store_has_the_ending(ended, found):
    assert kinds(ran(1), fault("kill_supervisor", 1.5), ran(9, pid=2), entry("seen ended", ended=ended)) == found


@pytest.mark.parametrize(("killed", "found"), [("a", FINE), ("b", AGAIN), ("c", AGAIN)])
def test_only_a_fault_of_the_host_that_first_relayed_a_message_excuses_its_twin(killed, found):
    relays = [entry("relaying", 1.2, host="a"), entry("relaying", 1.8, host="b")]
    twin = entry("delivered", 1.9, again=False, twin=True, host="a", pid=1)
    story = sent(1, relayed=True), relays, twin, ran(2), ran(2.5, host="b")
    assert judge(*story, fault("reset_links", 1.5, target=killed)).kinds == found


def attempt(number, entries):
    return [entries[0] | {"attempt": number}, *entries[1:]]


@pytest.mark.parametrize(
    ("second", "faults", "found"),
    [
        (2, [], FINE),
        (1, [], ATTEMPTS),
        (1, [fault("kill_supervisor", 1.5)], FINE),
        (1, [fault("kill_supervisor", 1.5, target="b")], ATTEMPTS),
        (3, [fault("kill_supervisor", 1.5)], ATTEMPTS),
    ],
)
def test_a_tracked_run_makes_each_of_its_attempts_once(second, faults, found):
    assert kinds(attempt(1, raised(1)), attempt(second, ran(5, pid=2)), faults, attempts=2) == found


@pytest.mark.parametrize(
    ("awaited", "found"),
    [
        (ran(1, 2, id="x"), FINE),
        (ran(1, 6, id="x"), {"early join"}),
        (raised(1, id="x"), {"early join"}),
        ([], {"early join"}),
    ],
)
def test_a_join_starts_only_after_its_runs_have_succeeded(awaited, found):
    assert kinds(sent(0, after=["x"]), awaited, ran(5)) == found


def test_a_limit_counts_the_runs_of_one_key_over_all_its_jobs():
    two = [limit(running=2), *of_key(1, 1, 9, id="x"), *of_key(1, 2, 5, id="y", job="other")]
    assert kinds(two, of_key(1, 6), of_key(2, 3, id="z")) == FINE
    assert kinds(two, of_key(1, 3)) == {"limit exceeded"}


@pytest.mark.parametrize(
    ("starts", "found"),
    [
        (range(50), FINE),
        ([1, 1, 1, 2, 3], FINE),
        ([1, 50, 50, 50, 50], {"rate exceeded"}),
        ([0.9 * n for n in range(50)], {"rate exceeded"}),
    ],
)
def test_starts_may_be_ahead_of_a_rate_only_by_its_burst_and_the_workers(starts, found):
    runs = [ran(start, id=str(number)) for number, start in enumerate(starts)]
    assert kinds(limit(interval=1, burst=2, workers=1), *runs) == found


def test_order_holds_for_retries_too_and_only_between_sends_that_do_not_overlap():
    first, ordered = sent(1, "x", limit_key=1), limit(ordered=True)
    runs = [*of_key(1, 4, ending="raised", id="x"), *of_key(1, 5), *of_key(1, 6, id="x")]
    assert kinds(ordered, first, sent(3, limit_key=1, began=2), runs) == {"out of order"}
    assert kinds(ordered, first, sent(3, limit_key=1, began=0.5), runs) == FINE


@pytest.mark.parametrize(
    ("kind", "entries"),
    [
        ("overlap", run("x", "s@1", 1, 3, job="task") + run("y", "s@2", 2, 4, job="task")),
        ("fork", run("x", "s@1", 1, 1, job="task") + run("y", "s@2.5", 3, 3, job="task")),
        ("early start", [*run("x", "s@2", 1, 1, job="task", due=2), fault("step_clock", 1)]),
        ("returned task run again", run("x", "s@1", 1, 1, job="task") + run("y", "s@1", 3, 3, job="task")),
        (
            "interrupted slot not rerun",
            run("x", "s@1", 1, 1, job="task", ended=False) + run("y", "s@3", 3, 3, job="task"),
        ),
        ("lost loop", [*run("x", "another@6", 6, 6, job="task"), {"what": "calm", "since": 5, "t": 9}]),
    ],
)
def test_each_stored_schedule_is_judged_as_a_loop(kind, entries):
    assert kinds(entry("schedule", 0, name="s", every=1), entries) == {kind}
