"""The history checker on how work ends, on stalls of work in the store, and on debouncing and changing limits."""

import pytest

from tests.proof import history
from tests.proof.test_checker import FINE, crashed, fault, judge, letters, raised, ran, run, sent
from tests.proof.test_checker_stored import entry, kinds, limit, of_key

WRONG, INNOCENT, STALLED = {"wrong ending"}, {"innocent letter"}, {"stalled job"}


def final(state, id="m", ended=9, **fields):
    return entry("final", id=id, state=state, ended=ended, **fields)


def outcome(*parts, **options):
    return kinds(*parts, **{"has_states": True, "attempts": 3} | options)


def cancel(time, state):
    return [entry("cancelling", time - 0.1), entry("cancel", time, state=state)]


@pytest.mark.parametrize(
    ("ending", "found"),
    [
        ([final("succeeded", result=4)], FINE),
        ([final("succeeded", result=5)], {"wrong result"}),
        ([final("succeeded")], {"wrong result"}),
        ([final("succeeded", result=4), *letters(1)], WRONG | INNOCENT),
        ([final("running")], {"lost task"}),
        ([final("unknown")], {"lost task"}),
        ([], {"lost task"}),
        ([final("cancelled"), entry("cancelling", 1)], WRONG),
        ([final("dead"), *letters(1)], WRONG | INNOCENT),
    ],
)
def test_a_tracked_run_that_returned_must_have_succeeded_with_its_result(ending, found):
    assert outcome(sent(0, result=4), ran(1), ending) == found


@pytest.mark.parametrize("state", ["succeeded", "cancelled", "expired"])
def test_a_tracked_run_that_never_returned_needs_a_reason_for_its_ending(state):
    assert outcome(sent(0), raised(1), final(state)) == WRONG


@pytest.mark.parametrize(("failures", "found"), [(0, INNOCENT), (2, {"early letter"}), (3, FINE)])
def test_a_dead_letter_needs_a_handler_that_set_out_to_fail_in_all_its_attempts(failures, found):
    runs = [entry for start in range(failures) for entry in raised(1 + start)]
    assert outcome(sent(0), runs, final("dead"), letters(1)) == found
    assert judge(sent(0), runs, letters(1)).kinds == found


@pytest.mark.parametrize(("faults", "found"), [([], INNOCENT), ([fault("kill_actor", 1.5)], FINE)])
def test_the_only_attempt_of_a_harmless_task_can_be_spent_only_by_a_kill(faults, found):
    assert judge(sent(0), ran(1, 1.5, "tick"), letters(1), faults, attempts=1).kinds == found


@pytest.mark.parametrize(
    ("fails", "other_crashes_at", "is_early"), [(crashed, 1, False), (crashed, 5, True), (raised, 1, True)]
)
def test_a_neighbours_crash_spends_an_attempt_only_of_a_run_that_then_crashes_too(fails, other_crashes_at, is_early):
    found = judge(sent(0), crashed(other_crashes_at, id="other"), fails(2), fails(3), letters(1)).kinds
    assert ("early letter" in found) == is_early


def test_a_keyed_letter_is_judged_by_the_runs_of_its_key():
    first, *rest = raised(1, id="another message")
    letter = entry("dead", key=7)
    assert judge(letter, keyed=True, attempts=1).kinds == INNOCENT
    assert judge(letter, [first | {"key": 7}, *rest], keyed=True, attempts=1).kinds == FINE


def test_a_dead_run_has_a_letter_even_if_the_broker_has_lost_its_data():
    dead = [sent(0), *raised(1), final("dead")]
    assert outcome(dead, attempts=1) == {"lost letter"}
    assert outcome(dead, entry("loss", 5), attempts=1) == {"lost letter"}


@pytest.mark.parametrize(
    ("part", "count", "found"),
    [
        ("dead", 0, FINE),
        ("dead", 1, {"two letters"}),
        ("cancelled", 1, FINE),
        ("cancelled", 0, {"lost letter"}),
        ("succeeded", 1, INNOCENT),
        ("succeeded", 0, INNOCENT | {"lost letter"}),
    ],
)
def test_a_join_is_dead_only_if_a_part_has_failed_and_one_failure_makes_one_letter(part, count, found):
    assert outcome(sent(0, after=["x"]), final(part, "x", job="other"), final("dead"), letters(count)) == found


def test_only_an_event_that_was_not_yet_a_row_can_go_with_the_broker():
    wiped = [sent(0), entry("loss", 5)]
    assert outcome(wiped, final("unknown"), subscriber=True) == FINE
    assert outcome(wiped, final("waiting"), subscriber=True) == {"lost task"}
    assert outcome(wiped, final("unknown")) == {"lost task"}


@pytest.mark.parametrize(
    ("story", "found"),
    [
        ([*cancel(2, "cancelled"), final("cancelled")], FINE),
        ([*cancel(2, "cancelled"), *ran(3, ending="raised"), final("cancelled")], {"cancelled work ran"}),
        ([*ran(1, 3, "raised"), *cancel(2, "running"), final("cancelled")], FINE),
        ([*ran(1, 3), *cancel(2, "running"), final("succeeded")], FINE),
        ([*ran(1, 7), *cancel(2, "running"), final("succeeded")], {"cancel ignored"}),
        ([*ran(1, 7), *cancel(2, "running"), final("succeeded"), fault("freeze_host", 2, 6)], FINE),
        ([*ran(1), *cancel(2, "cancelled"), final("succeeded")], WRONG),
    ],
)
def test_a_cancel_keeps_a_run_from_starting_or_stops_it(story, found):
    assert outcome(sent(0), story) == found


@pytest.mark.parametrize(
    ("story", "found"),
    [
        ([final("expired", ended=6)], FINE),
        ([final("expired", ended=2)], WRONG),
        ([final("expired", ended=2), fault("step_clock", 1, 3)], FINE),
        ([*ran(4, 20), final("succeeded")], FINE),
        ([*ran(8), final("succeeded")], {"expired work ran"}),
        ([*ran(8), final("succeeded"), fault("freeze_host", 4, 7.9)], FINE),
        ([*ran(8), final("succeeded"), fault("freeze_host", 4, 7.9, target="b")], {"expired work ran"}),
    ],
)
def test_a_tracked_run_expires_at_its_time_and_not_before(story, found):
    assert outcome(sent(0, expires=5), story) == found


@pytest.mark.parametrize(("wall", "found"), [(104, FINE), (108, {"expired work ran"})])
def test_expiry_goes_by_the_clock_of_the_host(wall, found):
    start, *rest = ran(8)
    assert judge(sent(0, expires=5, wall=100), start | {"wall": wall}, rest).kinds == found


def test_a_plain_task_that_expires_need_not_run_and_may_not_run_late():
    assert judge(sent(0, expires=5)).kinds == FINE
    assert judge(sent(0, expires=5), ran(8)).kinds == {"expired work ran"}


def debounced(*parts):
    return outcome(sent(0, limit_key=1), *parts, debounce=2, longest=6)


@pytest.mark.parametrize(("start", "found"), [(3, FINE), (2.5, {"not debounced"})])
def test_a_debounced_run_waits_for_a_pause_after_the_last_send(start, found):
    superseded = final("cancelled", error="superseded by x")
    assert debounced(superseded, sent(1, "x", limit_key=1), ran(start, id="x"), final("succeeded", "x")) == found


@pytest.mark.parametrize(("ending", "is_reported"), [("tick", False), ("end", True)])
def test_the_longest_wait_counts_from_a_send_whose_run_was_cut_short(ending, is_reported):
    later = [sent(6, "x", limit_key=1), *ran(7, id="x", pid=2), final("succeeded", "x")]
    assert ("not debounced" in debounced(ran(2, ending=ending), later)) == is_reported


@pytest.mark.parametrize(("kind", "is_reported"), [("kill_supervisor", False), ("kill_template", True)])
def test_the_longest_wait_counts_from_a_send_whose_ending_was_lost_with_its_supervisor(kind, is_reported):
    later = [sent(6, "x", limit_key=1), *ran(7, id="x", pid=2), final("succeeded", "x")]
    assert ("not debounced" in debounced(ran(2), fault(kind, 3, 3.1), later)) == is_reported


def test_a_debounced_send_may_not_run_once_a_later_one_waits():
    later = [sent(0.5, "x", limit_key=1), *ran(4, id="x"), final("succeeded", "x")]
    assert debounced(ran(2), final("succeeded"), later) == {"not debounced"}


@pytest.mark.parametrize("other", [sent(1, "x", limit_key=2), sent(-1, "x", limit_key=1)])
def test_only_a_later_send_of_the_same_key_supersedes(other):
    superseded = final("cancelled", error="superseded by x")
    assert debounced(superseded, other, ran(3, id="x"), final("succeeded", "x")) >= WRONG


@pytest.mark.parametrize(("second", "found"), [(1, {"limit exceeded"}), (3, FINE)])
def test_runs_of_two_releases_are_held_to_the_greater_of_their_limits(second, found):
    one, two = of_key(0, 1, 9), of_key(0, 2, 5, id="x")
    one[0]["running"], two[0]["running"] = 1, second
    assert kinds(limit(running=3), one, two) == found


@pytest.mark.parametrize(("state", "streak"), [("stopped", 0), ("waiting", 1)])
def test_a_stored_schedule_is_neither_stopped_nor_failing_at_the_end(state, streak):
    assert kinds(entry("schedule state", name="s", state="waiting", streak=0)) == FINE
    assert kinds(entry("schedule state", name="s", state=state, streak=streak)) == WRONG


@pytest.mark.parametrize(
    ("trouble", "found"),
    [
        ([], STALLED),
        ([fault("wipe_broker", 1, 39, target=None)], STALLED),
        ([fault("store_outage", 1, 39, target=None)], FINE),
        ([fault("freeze_host", 1.5, 39)], FINE),
        ([fault("freeze_host", 9, 39)], STALLED),
        ([fault("freeze_actor", 1.5, 39, job="other")], STALLED),
        ([fault("kill_supervisor", 1.5, 3)], STALLED),
        ([fault("erase_host", 1.5, 3)], FINE),
        ([fault("erase_host", 9, 10)], STALLED),
        ([fault("kill_store", 1, 8, target=None), fault("erase_host", 9, 10)], FINE),
        ([entry("held", 39, name="s", began=1)], FINE),
        ([entry("held", 39, name="another", began=1)], STALLED),
    ],
)
def test_a_stored_schedule_may_pause_only_while_something_can_hold_its_row(trouble, found):
    slots = run("x", "s@1", 1, 1, job="task") + run("y", "s@40", 40, 40, job="task")
    other_host = ran(0, host="b", job="other")
    assert kinds(entry("schedule", 0, name="s", every=1, patience=10), slots, other_host, trouble) == found


@pytest.mark.parametrize(("outage_began", "found"), [(2, FINE), (10, STALLED)])
def test_the_wait_for_a_lost_hosts_lease_begins_once_the_store_answers(outage_began, found):
    slots = run("x", "s@1", 1, 1, job="task") + run("y", "s@90", 90, 90, job="task")
    trouble = [fault("erase_host", 1.5, 3), fault("store_outage", outage_began, 30, target=None)]
    other_host = ran(0, host="b", job="other")
    assert kinds(entry("schedule", 0, name="s", every=1, patience=10), slots, other_host, trouble) == found


@pytest.mark.parametrize(("name", "found"), [("s", FINE), ("another", STALLED)])
def test_the_retry_of_a_slot_may_wait_for_a_transaction_that_holds_its_schedule(name, found):
    slots = raised(1, id="s@1") + ran(30, id="s@1")
    assert kinds(slots, entry("held", 29, name=name, began=1), patience=10) == found


def test_a_tracked_retry_that_does_not_come_is_a_stall():
    assert kinds(sent(0), raised(1), ran(30), patience=10) == STALLED


@pytest.mark.parametrize(("part_ended", "found"), [(29, FINE), (2, STALLED)])
def test_a_join_is_watched_from_the_end_of_its_parts(part_ended, found):
    part = [*ran(0, 2, id="x", job="other"), final("succeeded", "x", part_ended, job="other")]
    assert kinds(sent(0, after=["x"]), part, ran(30), patience=10) == found


def test_a_send_in_a_long_transaction_is_watched_from_its_commit():
    tracked = {"what": "tracked", "t": 0, "job": "task", "patience": 10}
    story = [tracked, *ran(0, job="other"), entry("offered", 29.9), sent(30, began=1)]
    assert history.check(story + ran(31)).kinds == FINE
    assert history.check(story + ran(20)).kinds == {"run before its commit"}
    assert history.check(story + ran(45)).kinds == STALLED
