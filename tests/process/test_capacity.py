"""Concurrency, scaling, groups, prefetch and memory limits."""

import pytest

from tests.lab.site import is_alive
from tests.lab.waiting import until


@pytest.mark.parametrize(("is_async", "threads"), [(False, 5), (True, 1)])
def test_concurrency_runs_that_many_at_once_and_no_more(site, is_async, threads):
    site.install("process/five_at_once", IS_ASYNC=is_async)
    site.python("job.send_many([{}] * 50)")
    site.start()
    assert len({run["thread"] for run in site.wait_for("start", 5)}) == threads
    until(lambda: site.job("job")["backlog"] == 45)
    site.open("go")
    site.wait_for("end", 50)
    running = 0
    for entry in site.marks():
        running += 1 if entry["what"] == "start" else -1
        assert running <= 5
    assert len({(entry["id"], entry["what"]) for entry in site.marks()}) == 100


def test_processes_grow_with_the_backlog_and_shrink_only_when_idle(site):
    site.install("process/growing_pool")
    host = site.start()
    site.python("job.send('first'); job.send('last'); job.send('first'); job.send('first')")
    site.wait_for("start", 3)
    assert len(host.actors("job")) == 3
    site.open("first")
    until(lambda: len(host.actors("job")) == 1, 60)
    site.open("last")
    assert len(site.wait_for("end", 4)) == len(site.marks("start"))


def test_a_group_is_shared_fairly_and_only_makes_a_specialised_worker(site):
    site.install("process/shared_group")
    site.python("bulk.send_many([{}] * 3000)")
    host = site.start("--only", "bulk, urgent")
    site.wait_for("ran", 20)
    site.ok("send", "urgent")
    site.wait_for("ran", job="urgent")
    assert len(site.marks("ran", job="bulk")) < 3000
    assert len({run["pid"] for run in site.marks("ran")}) == 1
    assert not host.actors("other")
    assert site.json("status")["problems"] == ["other: it has no live, subscribed actor"]


def test_messages_taken_ahead_go_to_an_idle_actor_when_a_run_turns_out_slow(site):
    site.install("process/slow_first_run")
    site.start()
    site.python("job.send_many([{}] * 2000)")
    site.wait_for("ran", 2000)
    site.python("job.send_many([{'slow': True}] + [{}] * 100)")
    assert {run["attempt"] for run in site.wait_for("ran", 2100)} == {1}


def test_an_actor_that_outgrows_its_memory_is_replaced_between_runs(site):
    site.install("process/growing_memory")
    host = site.start()
    site.python("job.send(); job.send()")
    first = site.wait_for("ran", 2)[0]["pid"]
    until(lambda: not is_alive(first))
    site.ok("send", "job")
    assert [run["attempt"] for run in site.wait_for("ran", 3)] == [1, 1, 1]
    assert "past its memory= of 200 MB" in host.log
