"""Deploys by SIGHUP."""

import os
import signal

import psutil
import pytest

from tests.lab.probe import now
from tests.lab.site import is_alive
from tests.lab.waiting import until
from tests.proof import history


def release(site, version, folder=".", **constants):
    site.install("supervisor/versioned", f"{folder}/jobs.py", **constants)
    (site.folder / folder / "version.py").write_text(f"VERSION = {version}\n")


def version_now(site, **options):
    began = now()
    site.ok("send", "job", **options)
    return site.wait_for("end", since=began)[0]["version"]


def test_old_runs_finish_on_the_old_code_however_long_while_new_ones_get_the_new(site):
    release(site, 1)
    host = site.start("--grace", "0")
    site.python("job.send(wait=True)")
    old = site.wait_for("start")[0]["pid"]
    module = site.folder / "version.py"
    stamp = module.stat().st_mtime_ns
    release(site, 2)
    os.utime(module, ns=(stamp, stamp))  # as an edit of the same size in the same second looks to Python
    host.reload()
    assert version_now(site) == 2
    site.open("go")
    assert site.wait_for("end", version=1)[0]["attempt"] == 1
    until(lambda: not is_alive(old) and len(host.titled("(template)")) == 1)


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("import raises", "ZeroDivisionError"),
        ("on_start raises", "job died as it started: on_start raised ZeroDivisionError"),
        ("on_start crashes", "SIGSEGV"),
        ("another name", "needs a restart"),
    ],
)
def test_new_code_that_fails_leaves_the_old_running_and_shows_the_error(site, fault, error):
    release(site, 1)
    release(site, 1, folder="good")
    host = site.start()
    assert version_now(site) == 1
    release(site, 2, FAULT=fault)
    host.signal(signal.SIGHUP)
    host.says("the old code goes on")
    assert error in site.json("status", file="good/jobs.py")["hosts"][0]["problem"]
    assert version_now(site, file="good/jobs.py") == 1
    release(site, 3)
    host.reload()
    assert version_now(site) == 3


@pytest.mark.parametrize("how", ["in the app's path", "as the working folder"])
def test_a_switched_symlink_is_followed(site, how):
    release(site, 1, folder="one")
    release(site, 2, folder="two")
    current = site.folder / "current"
    current.symlink_to("one")
    host = site.start(file="current/jobs.py") if "path" in how else site.start(cwd=current, PWD=str(current))
    assert version_now(site, file="one/jobs.py") == 1
    current.unlink()
    current.symlink_to("two")
    host.reload()
    assert version_now(site, file="one/jobs.py") == 2


def test_reload_on_save_goes_on_past_a_broken_save(site):
    release(site, 1)
    host = site.start("--reload")
    assert version_now(site) == 1
    (site.folder / "version.py").write_text("VERSION = (")
    host.says("SyntaxError")
    (site.folder / "version.py").write_text("VERSION = 2")
    until(lambda: version_now(site) == 2)  # not by counting reloads: a save empties the file first, which may cause one
    (site.folder / "version.py").write_text("from unwritten import VERSION")
    host.says("No module named 'unwritten'")
    (site.folder / "unwritten.py").write_text("VERSION = 3")
    until(lambda: version_now(site) == 3)


def test_a_reload_that_fails_while_its_actors_are_still_being_forked_harms_nothing(site):
    release(site, 1, OTHER_TASKS=12)
    host = site.start()
    assert version_now(site) == 1
    release(site, 2, OTHER_TASKS=12, FORKS_SLOWLY=True, FAULT="on_start raises")
    host.signal(signal.SIGHUP)
    host.says("the old code goes on")
    until(lambda: len(host.titled("(template)")) == 1)
    assert version_now(site) == 1


def test_a_renamed_loop_stops_and_what_it_left_can_be_cleared(site):
    site.install("supervisor/renamed_jobs", PREFIX="old")
    site.install("supervisor/renamed_jobs", "before.py", PREFIX="old")
    host = site.start()
    site.wait_for("ran")
    site.install("supervisor/renamed_jobs", PREFIX="new")
    host.reload()
    first_new = site.wait_for("ran", 3, job="new_loop")[0]
    assert site.marks("ran", job="old_loop")[-1]["t"] < first_new["t"]
    site.ok("send", "old_task", file="before.py")
    assert [each["queue"] for each in site.json("status")["leftovers"]] == [
        f"{site.name}.loop.old_loop",
        f"{site.name}.task.old_task",
    ]
    assert f"Would delete {site.name}.task.old_task, with 1 waiting message." in site.ok("clear")
    assert "Deleted" in site.ok("clear", "--yes")
    assert site.json("status")["leftovers"] == []


@pytest.mark.slow
def test_20_reloads_under_load_lose_nothing_overlap_nothing_and_leave_nothing(site):
    site.install("supervisor/under_load")
    host = site.start()
    site.wait_for("sent")
    host.reload()
    process = psutil.Process(host.pid)

    def settled():
        until(lambda: len(host.family()) == 4)
        return process.num_fds(), process.memory_info().rss

    descriptors, memory = settled()
    for _ in range(19):
        host.reload()
        site.wait_for("end", job="beat", since=now())
    site.ok("pause", "beat")
    loop = {"what": "loop", "t": 0, "job": "beat", "every": 0.2}
    until(lambda: not history.check([loop, *site.marks()]).violations)
    assert {entry["attempt"] for entry in site.marks("start")} == {1}
    assert len({entry["id"] for entry in site.marks("start")}) == len(site.marks("start"))
    after = settled()
    assert after[0] <= descriptors
    assert after[1] < memory + 5 * 2**20


def test_a_reload_between_a_slot_and_its_jittered_start_gives_one_run(site):
    site.install("supervisor/jittered_loop")
    host = site.start()
    site.wait_for("ran")
    while len(site.marks("ran")) < 5:
        host.reload()
    dues = [run["due"] for run in site.marks("ran")]
    assert dues == [dues[0] + 2 * index for index in range(len(dues))]


def test_a_host_with_old_code_loses_no_message_meant_for_new_code(site):
    site.install("supervisor/before_new_argument", "old.py")
    site.install("supervisor/after_new_argument")
    old = site.start(file="old.py")
    site.python("job.send(added=1); brand_new.send()")
    site.letters(1)
    site.start(host="b")
    old.stop()
    site.ok("dead", "replay", "--all")
    assert {run["job"] for run in site.wait_for("ran", 2)} == {"job", "brand_new"}


def test_a_relative_store_stays_where_it_was_when_the_symlink_is_switched(site):
    for folder in "one", "two":
        site.install("supervisor/relative_store", f"{folder}/jobs.py")
    (current := site.folder / "current").symlink_to("one")
    host = site.start(cwd=current, PWD=str(current))
    site.ok("send", "job", '{"number": 1}', file="one/jobs.py")
    site.wait_for("ran")
    current.unlink()
    current.symlink_to("two")
    host.reload()
    until(lambda: len(host.actors("job")) == 1)
    site.ok("send", "job", "-", input=b'{"number": 1}\n{"number": 2}', file="one/jobs.py")
    site.wait_for("ran", number=2)
    assert [run["number"] for run in site.marks("ran")] == [1, 2]


def test_the_first_code_and_reloaded_code_start_from_the_same_bare_process(site, broker):
    site.install("supervisor/inherited_state")
    host = site.start("--broker", broker.url, NOTIFY_SOCKET=str(site.folder / "nobody"))
    host.says("connected")
    host.reload()
    first, second = site.marks("loaded")
    assert first["held"] == second["held"]
    for loaded in first, second:
        assert (loaded["stdin"], loaded["told"]) == ("", None)
        assert "amqp://" not in str(loaded["argv"])


def test_the_first_code_can_make_many_c_callbacks(site):
    site.install("many_callbacks")
    site.start()
    site.ok("send", "job")
    assert site.wait_for("called")[0]["total"] == 5000
