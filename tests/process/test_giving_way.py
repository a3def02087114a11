"""A stop or a reload asks long runs to give way. They go on later, and spend no attempt."""

import time

import pytest

from tests.lab.waiting import until

JOBS = ["plain", "keyed", "tracked", "scheduled", "awaited", "hourly"]


@pytest.mark.parametrize("cause", ["reload", "stop", "grace period"])
def test_runs_that_give_way_go_on_in_the_new_code(site, cause):
    site.env["STORE_URL"] = str(site.folder / "store.sqlite3")
    site.install("giving_way")
    if cause == "grace period":  # some runs do not give way, so the stop kills them
        site.open("stubborn")
    host = site.start("--grace", "1s" if cause == "grace period" else "30s")
    site.healthy()
    site.python("""
        plain.send(), keyed.send(), scheduled.schedule("daily", every="1d")
        join.after([tracked.send(), awaited.send()]).send()
    """)
    first = {mark["job"]: mark for mark in site.wait_for("began", len(JOBS))}
    until(lambda: time.time() > max(mark["wall"] for mark in first.values()) + 5)  # their expiry has passed
    if cause == "reload":
        host.reload()
    else:
        assert host.stop() == 0
        assert ("grace period" in host.log) == (cause == "grace period")
        site.start()
    second = {mark["job"]: mark for mark in site.wait_for("began", 2 * len(JOBS))[len(JOBS) :]}
    assert {job: (mark["id"], mark["attempt"]) for job, mark in second.items()} == {
        job: (mark["id"], 1) for job, mark in first.items()
    }
    assert not (site.marks("finished") or site.marks("joined") or site.marks("swallowed"))
    site.open("end")
    assert sorted(mark["job"] for mark in site.wait_for("finished", len(JOBS))) == sorted(JOBS)
    site.wait_for("joined")
    assert site.json("dead", "list") == []


def test_a_turn_at_the_ceiling_lets_a_run_finish(site):
    site.install("giving_way")
    host = site.start("--only", "plain,other", "--max-actors", "1", "--log-level", "debug")
    site.python("plain.expires('1h').send()")
    site.wait_for("began", job="plain")
    asleep = host.log.count("[plain] asleep")
    site.python("other.send()")
    host.says("[plain] asleep", asleep + 1)
    assert not site.marks("began", job="other")
    site.json("status")  # which takes far longer than a run needs to give way
    site.open("end")
    site.wait_for("finished", 2)
    assert [mark["job"] for mark in site.marks("began")] == ["plain", "other"]
