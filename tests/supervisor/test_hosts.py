"""Hosts as they are really run: readers that stall, limits on files, eager deploy tools and containers."""

import contextlib
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import termios

import psutil
import pytest

from supervisor.fleet.state_file import StateFile
from supervisor.processes.releases import MOST_OLD
from tests.lab.probe import now
from tests.lab.waiting import until

SUPERVISOR = [sys.executable, "-m", "supervisor", "jobs.py"]


@contextlib.contextmanager
def running(site, command=SUPERVISOR, **streams):
    with subprocess.Popen(command, cwd=site.folder, env=site.env | {"TERM": "xterm"}, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def test_output_that_nobody_reads_stops_nothing_and_what_is_dropped_is_counted(site):
    site.install("supervisor/flooding_output")
    with running(site, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        site.python("flood.send()")
        site.wait_for("flooded")
        site.python("hang.send()")
        assert "timed out" in str(site.letters(1))
        printed = 0
        while not (dropped := re.search(rb"dropped: ([\d,]+) lines", line := process.stdout.readline())):
            printed += line.endswith(b"x" * 2000 + b"\n")
        assert 0 < 6000 - printed <= int(dropped[1].replace(b",", b"")) < 6050 - printed
        site.python("flood.send()")
        site.wait_for("flooded", 2)
        process.terminate()
        assert process.wait(20) == 0


def test_a_stalled_terminal_stops_nothing(site):
    site.install("supervisor/ticker")
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", *SUPERVISOR]
    modes, streams = termios.tcgetattr(ours), dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with os.fdopen(ours), os.fdopen(theirs), running(site, command, **streams) as process:
        site.wait_for("tick")
        termios.tcflow(theirs, termios.TCOOFF)
        site.wait_for("tick", 10, since=now())
        assert site.job("ticker")["runs"] >= 10
        process.terminate()
        assert process.wait(20) == 0
        assert termios.tcgetattr(ours) == modes


@pytest.mark.slow
def test_with_260_actors_a_reload_works_and_a_dead_template_is_replaced(site):
    site.install("supervisor/many_actors")
    host = site.start()
    until(lambda: len(host.actors("a") + host.actors("b")) == 260, 60)
    host.signal(signal.SIGHUP)
    host.says("reloaded:", timeout=120)
    until(lambda: len(host.titled("(template)")) == 1, 60)
    host.titled("(template)")[0].kill()
    host.says("reloaded:", 2, timeout=120)


def test_descriptors_past_1023_work_in_the_supervisor_the_template_and_the_actors(site):
    site.install("supervisor/ticker", WITH_MANY_FILES=True)
    crowded = (
        "import os, resource, sys; resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096));"
        "[os.set_inheritable(os.dup(0), True) for _ in range(1100)]; os.execv(sys.argv[1], sys.argv[1:])"
    )
    host = site.start(under=[sys.executable, "-c", crowded])
    site.wait_for("tick")
    host.reload()
    site.wait_for("tick", since=now())


def test_a_file_limit_that_is_too_low_is_named_at_the_start_and_at_a_reload(site):
    site.install("supervisor/too_many_loops")
    host = site.start(under=["prlimit", "--nofile=1024"])
    assert host.process.wait(30) == 2
    assert "300 actors need 1,300 open files, and the hard limit is 1,024. Raise it to 2,500" in host.log
    assert "Traceback" not in host.log
    site.install("supervisor/ticker")
    host = site.start(under=["prlimit", "--nofile=1024"])
    site.wait_for("tick")
    site.install("supervisor/too_many_loops")
    host.signal(signal.SIGHUP)
    host.says("the hard limit is 1,024")
    site.wait_for("tick", since=now())


def test_reloads_wait_while_old_releases_are_at_their_bound_and_then_count_as_one(site):
    site.install("supervisor/slow_to_leave")
    host = site.start()
    site.python("slow.send_many([{}] * 10)")
    for runs in range(1, MOST_OLD + 1):
        site.wait_for("start", runs)
        host.reload()
    site.wait_for("start", MOST_OLD + 1)
    for _ in range(3):
        host.signal(signal.SIGHUP)
        until(lambda: "the reload waits" in site.json("status")["hosts"][0]["problem"])
    assert len(site.marks("start")) == len(host.titled("(template)")) == MOST_OLD + 1
    site.open("go")
    host.says("reloaded:", MOST_OLD + 1)
    site.wait_for("start", 10)
    assert host.log.count("loading the new code") == MOST_OLD + 1


def test_a_state_folder_that_is_deleted_during_the_first_write_is_made_again(tmp_path, monkeypatch):
    def delete_it(_):
        monkeypatch.undo()
        shutil.rmtree(tmp_path / "state")

    monkeypatch.setattr(os, "fsync", delete_it)
    StateFile(tmp_path / "state", "shop", print)
    until((tmp_path / "state" / "apps" / "shop.json").exists)


@pytest.mark.slow
def test_a_stop_does_not_wait_for_good_on_a_letter_that_gets_no_receipt(site):
    site.install("supervisor/failing_task")
    unanswered = (
        "import runpy, sys; from supervisor.fleet.connection import FleetConnection;"
        "FleetConnection.publish = lambda *_: None; del sys.argv[1:4]; runpy.run_module('supervisor')"
    )
    host = site.start(under=[sys.executable, "-c", unanswered])
    site.ok("send", "job")
    host.says("dead:")
    assert host.stop() == 0
    site.start()
    site.letters(1)
    assert len(site.marks("ran")) == 1


def test_a_supervisor_that_loses_a_thread_says_so_and_ends(site):
    site.install("supervisor/ticker")
    broken = (
        "import runpy, sys; from supervisor.fleet.state_file import StateFile;"
        "StateFile._keep = lambda self: self._changed.wait() / 0; del sys.argv[1:4]; runpy.run_module('supervisor')"
    )
    host = site.start(under=[sys.executable, "-c", broken])
    assert host.process.wait(30) == 1
    assert "error: Stopped, because the supervisor's state file thread failed with ZeroDivisionError" in host.log


def test_a_handler_that_stops_the_event_loop_does_not_end_its_thread(site):
    site.install("supervisor/stopping_event_loop")
    site.start()
    site.python("stopper.send_many([{}] * 3)")
    assert len({entry["pid"] for entry in site.wait_for("ran", 3)}) == 1


def test_as_pid_1_it_reaps_orphans_and_obeys_signals(site):
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*container, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a namespace")
    site.install("supervisor/leaving_orphans")
    host = site.start(under=container)
    site.python("orphan.send()")
    site.wait_for("orphaned")
    [first] = psutil.Process(host.pid).children()
    [orphan] = [child for child in first.children() if child.name() == "sh"]
    site.open("go")
    until(lambda: not psutil.pid_exists(orphan.pid))
    first.send_signal(signal.SIGHUP)
    host.says("reloaded:")
    first.terminate()
    assert host.process.wait(30) == 0


@pytest.mark.parametrize(
    ("number", "command", "status"),
    [
        (signal.SIGTERM, [], 0),
        (signal.SIGHUP, [], None),
        (signal.SIGTERM, ["tail"], -signal.SIGTERM),
        (signal.SIGINT, ["tail"], 130),
    ],
)
def test_a_signal_during_our_own_imports_waits_until_it_can_be_obeyed(site, number, command, status):
    site.install("supervisor/ticker")
    (site.folder / "sitecustomize.py").write_text(
        "import os, signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a shell ignores it for a job in the background
        "def hook(event, details):\n"
        "    if event == 'import' and details[0] == 'supervisor.cli':\n"
        f"        os.kill(os.getpid(), {number:d})\n"
        "sys.addaudithook(hook)\n"
    )
    host = site.start(*command, PYTHONPATH=f"{site.folder}{os.pathsep}{site.env['PYTHONPATH']}")
    if status is None:
        host.says("reloaded:")
    else:
        assert host.process.wait(30) == status
