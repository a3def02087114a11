"""What operators are told, and can do, when a deploy or a restart does not suit the work that waits."""

import signal

import pytest

from tests.commands.test_runs import quick_on, states
from tests.lab.waiting import until
from tests.test_bad_input import refused


def problems(site):
    return site.json("status")["problems"]


@quick_on("postgres")
def test_the_rows_of_a_renamed_task_are_named_and_moved_whole(keyed):
    site = keyed
    site.install("redeployed")
    host = site.start()
    dead = site.python("print(ordered.send(-1))").strip()
    site.letters(1)
    site.ok("pause", "ordered")
    site.python("""
        ids = ordered.send_many({"number": number} for number in range(5))
        ordered.after(ids).send(5)
        ordered.schedule("yearly", cron="0 0 1 1 *", arguments={"number": 6})
    """)
    refused(site.run("runs", "move", "ordered", "simple"), 2, "is still a tracked task")
    site.open("renamed")
    host.reload()
    until(lambda: "`runs move ordered NEW_NAME`" in str(problems(site)))
    refused(site.run("runs", "move", "ordered"), 2, "Say which task")
    refused(site.run("runs", "move", "ordered", "renamd"), 2, "renamed")

    assert site.ok("runs", "move", "ordered", "renamed") == "Moved 7 runs and 1 schedule of ordered to renamed.\n"
    ran = site.wait_for("ran", 6, job="renamed")
    assert [(run["number"], run["after"]) for run in ran] == [*((number, 0) for number in range(5)), (5, 5)]
    site.open("mended")
    assert site.json("dead", "replay", "--job", "renamed") == {"replayed": 1}
    site.ok("schedules", "trigger", "renamed", "yearly")
    site.wait_for("ran", number=6)
    site.wait_for("ran", id=dead)
    site.healthy()


@quick_on("sqlite")
def test_the_runs_of_a_task_that_is_no_longer_tracked_go_to_its_queue_with_their_times(keyed):
    site = keyed
    site.install("redeployed")
    host = site.start()
    site.python("simple.send(-1)")
    site.letters(1)
    site.ok("pause", "simple")
    site.python("""
        simple.send(1), simple.expires("1ms").send(2), simple.later("1h").send(3)
        simple.after([scheduled.later("1h").send()]).send(4)
    """)
    site.open("untracked")
    host.reload()
    site.ok("resume", "simple")
    (problem,) = until(lambda: problems(site))
    assert "4 waiting runs of simple" in problem
    assert "`runs move simple`" in problem

    done = site.run("runs", "move", "simple")
    assert (done.returncode, done.stdout) == (1, "Moved 3 runs of simple to the queue of simple.\n")
    assert "Left 1 " in done.stderr
    until(lambda: (site.job("simple")["expired"], site.json("status")["outbox"]) == (1, 1))
    assert site.json("dead", "replay", "--all") == {"replayed": 1}
    assert len(site.letters(1)) == 1  # it has died again, as a message
    site.open("mended")
    site.ok("dead", "replay", "--all")
    assert [run["number"] for run in site.wait_for("ran", 2)] == [1, -1]
    assert sorted(states(site, "--job", "simple").values()) == [*["cancelled"] * 4, "waiting"]


def test_a_debounce_over_schedules_is_refused_by_a_reload_and_named_after_a_cold_start(site):
    site.env["STORE_URL"] = "store.sqlite3"
    site.install("redeployed")
    host = site.start()
    site.healthy()
    site.python("scheduled.schedule('often', every='300ms')")
    site.open("debounced")
    host.signal(signal.SIGHUP)
    host.says("scheduled has stored schedules, and a debounced task can have none")
    assert "the last reload failed" in site.healthy()["hosts"][0]["problem"]
    assert "reloaded:" not in host.log
    host.stop()

    before = len(site.marks("ran"))
    host = site.start()
    site.wait_for("ran", before + 3)
    until(lambda: "scheduled has stored schedules" in str(problems(site)))
    host.reload()  # code that runs already is not refused
    site.ok("schedules", "remove", "scheduled", "--all")
    site.healthy()


@pytest.mark.slow
def test_status_names_a_run_that_is_killed_at_each_restart(site):
    site.env["STORE_URL"] = "store.sqlite3"
    site.install("unyielding")
    host = site.start("--grace", "0s")
    ids = site.python("print(plain.send(), tracked.send())").split()
    for stops in (1, 2):
        site.wait_for("began", 2 * stops)
        site.healthy()
        host.stop()
        host = site.start("--grace", "0s")
    assert {run["attempt"] for run in site.wait_for("began", 6)} == {1}
    assert [problem.partition(",")[0] for problem in problems(site)] == [
        f"{job}: its run {id} has been killed at 2 stops" for job, id in zip(("plain", "tracked"), ids, strict=True)
    ]
    site.open("end")
    site.healthy()
