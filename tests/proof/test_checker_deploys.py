"""The history checker on promises 10 to 12: two releases, bad rows, and runs that a stop or a reload interrupts."""

import pytest

from tests.proof.test_checker import FINE, fault, judge, letters, ran, sent
from tests.proof.test_checker_outcomes import INNOCENT, STALLED, WRONG, final, outcome
from tests.proof.test_checker_stored import attempt, entry, kinds, limit, of_key

UNNAMED, SPENT = {"bad row not named"}, {"attempt spent"}


@pytest.mark.parametrize(("release", "found"), [("old", FINE), ("new", {"limit exceeded"})])
def test_a_limit_that_has_lost_its_keys_holds_for_the_runs_of_that_release(release, found):
    one, two = of_key(1, 1, 9), of_key(2, 2, 5, id="x")
    one[0]["release"], two[0]["release"] = "new", release
    assert kinds(limit(running=1, one_key=True, only_in={"task": "new"}), one, two) == found


@pytest.mark.parametrize(("key", "found"), [(7, FINE), (8, WRONG)])
def test_a_duplicate_succeeds_unrun_only_if_its_key_has_run(key, found):
    start, *rest = ran(1, id="x")
    first = [start | {"key": 7}, *rest, final("succeeded", "x")]
    assert outcome(first, sent(0, key=key), final("succeeded"), keyed=True) == found


@pytest.mark.parametrize(
    ("trouble", "options", "found"),
    [
        (fault("reload", 1, 30), {}, STALLED),
        (fault("join_burst", 1, 30, None, job="other"), {}, STALLED),
        (fault("step_clock", 1, 30, "b"), {}, STALLED),
        (fault("step_clock", 1, 30, "b"), {"by_release": True}, FINE),
    ],
)
def test_neither_a_reload_nor_another_jobs_burst_excuses_a_stall(trouble, options, found):
    assert kinds(ran(0, job="other"), sent(1), ran(30), trouble, patience=10, **options) == found


@pytest.mark.parametrize(
    ("story", "found"),
    [
        ([final("dead"), entry("dead", error="its row cannot be read")], FINE),
        ([final("dead"), entry("dead", error="the process exited")], UNNAMED),
        ([final("dead")], UNNAMED),
        ([final("succeeded"), *ran(1)], UNNAMED),
        ([final("waiting")], UNNAMED | {"lost task"}),
    ],
)
def test_a_bad_row_is_a_dead_letter_that_names_its_cause(story, found):
    assert outcome(sent(0, bad="cannot be read"), story) == found


def test_a_bad_row_excuses_no_letter_of_its_neighbour():
    bad = [sent(0, "x", bad="read"), final("dead", "x"), entry("dead", id="x", error="read")]
    assert outcome(bad, sent(0), final("dead"), entry("dead", error="read")) == INNOCENT


@pytest.mark.parametrize(
    ("listed", "found"),
    [
        ({"name": "s", "streak": 1, "error": "no such zone"}, FINE),
        ({"name": "s", "streak": 0, "error": ""}, UNNAMED),
        ({"name": "s", "streak": 1, "error": "it failed"}, UNNAMED),
        ({"name": "another", "streak": 0}, UNNAMED),
    ],
)
def test_a_schedule_that_cannot_be_planned_is_listed_with_its_cause(listed, found):
    bad = entry("bad schedule", name="s", cause="zone")
    assert kinds(bad, entry("schedule state", state="waiting", **listed)) == found


def gave_way(start, end):
    first, last = attempt(1, ran(start, end, "raised"))
    return [first, last | {"what": "gave way"}, last]


KILLED_BY_A_STOP = [*attempt(1, ran(1, 3, "tick")), fault("restart", 1, 3.2)]


@pytest.mark.parametrize("first", [gave_way(1, 3), KILLED_BY_A_STOP])
@pytest.mark.parametrize(
    ("number", "faults", "found"),
    [
        (1, [], FINE),
        (2, [], SPENT),
        (2, [fault("kill_actor", 3.01, job="task")], FINE),
        (2, [fault("kill_actor", 3.01, job="other")], SPENT),
        (2, [fault("kill_actor", 4, target="b", job="task")], SPENT),
        (2, [fault("kill_supervisor", 4, target="b")], SPENT),
    ],
)
def test_a_stop_or_a_reload_spends_no_attempt(first, number, faults, found):
    story = first, attempt(number, ran(5, host="b")), faults
    assert kinds(*story) == judge(*story).kinds == found


@pytest.mark.parametrize(
    ("start", "cut_off", "found"), [(12, "a", FINE), (12, "b", FINE), (12, "c", SPENT), (5, "a", SPENT)]
)
def test_a_loop_spends_an_attempt_only_if_its_successor_has_waited_for_word_in_vain(start, cut_off, found):
    story = [*gave_way(1, 3), *attempt(2, ran(start, host="b"))]
    story = [each | {"job": "loop", "id": "loop@1", "wall": 1, "due": 1} for each in story]
    assert kinds(entry("loop", job="loop", lease=8), story, fault("cut_links", 2, 20, cut_off)) == found


@pytest.mark.parametrize("first", [gave_way(1, 3), KILLED_BY_A_STOP])
@pytest.mark.parametrize(
    ("ending", "found"),
    [
        ([*ran(20, host="b"), final("succeeded")], FINE),
        ([final("succeeded")], WRONG),
        ([final("expired")], WRONG),
        ([final("expired"), fault("store_outage", 0.5, 70, None)], FINE),
        ([final("dead"), *letters(1)], INNOCENT),
    ],
)
def test_a_stop_or_a_reload_ends_no_run(first, ending, found):
    assert outcome(sent(0, expires=2), first, ending, attempts=1) == found


@pytest.mark.parametrize(("stop", "found"), [([fault("restart", 1, 3.2)], FINE), ([], {"expired work ran"})])
def test_a_run_that_a_stop_may_have_killed_may_go_on_after_its_expiry(stop, found):
    """The freeze could have ended the run too, so the history does not show which did."""
    first = attempt(1, ran(1, 3, "tick"))
    again = [*ran(20, host="b"), final("succeeded")]
    assert outcome(sent(0, expires=2), first, stop, fault("freeze_host", 3.5, 5), again) == found


@pytest.mark.parametrize(
    ("earlier", "found"),
    [
        ([], STALLED),
        ([fault("erase_state", 2)], FINE),
        ([fault("erase_state", 2, target="b")], STALLED),
        ([fault("erase_state", 2), fault("restart", 5, 6)], STALLED),
    ],
)
def test_rows_wait_for_their_lease_only_if_the_killed_supervisor_had_lost_its_list_of_actors(earlier, found):
    story = ran(0, host="b", job="other"), sent(39), ran(39, 40, "tick"), fault("kill_supervisor", 40, 41), ran(101)
    assert kinds(*story, earlier, patience=10) == found
