"""How a run is ended at its timeout, and what that costs the runs beside it."""

import pytest

from tests.lab.site import is_alive
from tests.lab.waiting import until


def kills(host, run):
    return [line for line in host.log.splitlines() if "killed" in line and f"id={run['id']}" in line]


def test_a_plain_handler_cleans_up_at_its_timeout_and_its_actor_lives_on(site):
    site.install("process/cleaning_up")
    hows = ["sleep", "receive", "compute", "return"]
    site.python(f"job.send_many({{'how': how}} for how in {hows})")
    site.start()
    assert ["timed out after" in letter["error"] for letter in site.letters(3)] == [True] * 3
    site.wait_for("finally", how="return")
    assert sorted(run["how"] for run in site.marks("finally")) == sorted(hows)
    assert site.marks("swallowed") == []
    assert len({run["pid"] for run in site.marks()}) == 1


def test_a_timeout_reaches_python_code_on_every_thread_and_is_retried_whatever_on_says(site):
    site.install("process/timeouts_on_threads")
    site.python("job.send_many({'number': number} for number in range(4))")
    site.start()
    assert [(letter["attempts"], "timed out after" in letter["error"]) for letter in site.letters(4)] == [(2, True)] * 4
    runs = site.marks("finally")
    assert sorted((run["number"], run["attempt"]) for run in runs) == [(n, a) for n in range(4) for a in (1, 2)]
    assert len({run["pid"] for run in runs}) == 1
    assert len({run["thread"] for run in runs}) > 1


def test_a_loops_plain_handler_cleans_up_at_its_timeout_and_its_actor_lives_on(site):
    site.install("process/loop_cleaning_up")
    site.start()
    assert "timed out after" in site.letters(1)[0]["error"]
    assert [run["attempt"] for run in site.marks("finally")] == [1, 2]
    assert len({run["pid"] for run in site.marks("finally")}) == 1


def test_an_async_handler_has_its_second_to_clean_up_in_a_group_with_a_plain_one(site):
    site.install("process/async_cleaning_up")
    site.python("job.send()")
    site.start()
    assert "timed out after" in site.letters(1)[0]["error"]
    assert len(site.marks("cleaned")) == 1


def test_the_neighbours_of_a_run_that_must_be_killed_finish_first_while_a_new_actor_takes_new_work(site):
    site.install("process/stuck_beside_healthy")
    site.python("healthy.send_many({'number': number} for number in range(3))")
    host = site.start()
    site.wait_for("start", 3)
    site.python("stuck.send()")
    (stuck,) = site.wait_for("stuck")
    old, new = (entry["pid"] for entry in site.wait_for("up", 2))
    site.python("healthy.send_many({'number': number} for number in range(3, 9))")
    assert {run["pid"] for run in site.wait_for("end", 6)} == {new}
    assert is_alive(old)
    site.open("go")
    assert [run["pid"] for run in site.wait_for("end", 9) if run["number"] < 3] == [old] * 3
    until(lambda: not is_alive(old), 20)  # well within the default grace
    assert "timed out after" in site.letters(1)[0]["error"]
    until(lambda: kills(host, stuck))
    assert [kills(host, run) for run in site.marks("start")] == [[]] * 9
    assert len(site.marks("stuck")) == 1


def test_a_neighbour_that_outlasts_the_grace_is_logged_as_killed_and_runs_again_alone_with_no_attempt_spent(site):
    site.install("process/stuck_beside_gated")
    site.python("long.send()")
    host = site.start("--grace", "500ms")
    site.wait_for("start")
    site.python("stuck.send()")
    first, second = site.wait_for("start", 2)
    site.python("stuck.send()")
    site.open("go")
    until(lambda: site.marks("end") or len(site.marks("start")) > 2)
    assert [run["attempt"] for run in site.marks("start")] == [1, 1]
    (end,) = site.marks("end")
    assert [run for run in site.marks("stuck", pid=second["pid"]) if run["t"] < end["t"]] == []
    assert kills(host, first)
    assert kills(host, site.marks("stuck")[0])


@pytest.mark.slow
@pytest.mark.parametrize("is_stubborn", [False, True])
def test_a_10_second_task_completes_in_a_group_with_one_that_keeps_timing_out(site, is_stubborn):
    site.install("process/stuck_beside_long", IS_STUBBORN=is_stubborn)
    site.python("long.send(); [stuck.later(seconds).send() for seconds in range(1, 30, 2)]")
    site.start()
    until(lambda: site.marks("end") or len(site.marks("start")) > 1)
    assert [run["attempt"] for run in site.marks("start")] == [1]
    assert len(site.marks("end")) == 1


@pytest.mark.parametrize("place", ["key", "__post_init__"])
def test_code_that_hangs_before_the_handler_is_under_its_timeout(site, place):
    site.env["STORE_URL"] = "store.sqlite3"
    site.install("process/hanging_before_handler", PLACE=place)
    hung = site.python("print(job.send(Order(1))); job.send(Order(2))").strip()
    site.start()
    site.wait_for("ran", timeout=20)
    assert [(letter["message_id"], "timed out" in letter["error"]) for letter in site.letters(1)] == [(hung, True)]
    assert [run["order"] for run in site.marks("ran")] == [2]
