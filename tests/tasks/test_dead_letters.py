"""Dead letters stay until someone drops them."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from actors.messages.topology import Topology
from tests.lab import broker as faults
from tests.lab.waiting import until


@pytest.fixture
def letters(site, broker):
    def make(count):
        site.install("tasks/failing_tasks")
        host = site.start("--log-level", "error")
        site.python(f"one.send_many({{'number': number}} for number in range({count - 1})); two.send({count - 1})")
        until(lambda: faults.depth(broker, f"{site.name}.dead") == count, 90)
        return host

    return make


def test_a_letter_says_what_happened_within_bounds(site, letters):
    letters(2)
    (listed,) = site.json("dead", "list", "--job", "one")
    letter = site.json("dead", "show", listed["id"].upper())
    assert (letter["job"], letter["attempts"], letter["host"], letter["body"]) == (
        "one",
        1,
        socket.gethostname(),
        '{"number":0}',
    )
    assert datetime.fromisoformat(letter["sent"]) <= datetime.fromisoformat(letter["died"])
    assert "jobs.py" in letter["traceback"]
    assert len(letter["traceback"]) <= 4000
    assert "Reject: xxx" in site.ok("dead", "show", listed["id"])
    assert site.run("dead", "show", "0123").returncode == 1
    assert site.json("status")["dead_letters"] == 2


def test_replay_and_drop_take_only_what_is_named(site, letters):
    letters(4)
    site.open("fixed")
    first = site.json("dead", "list", "--job", "one")[0]["id"]
    assert site.json("dead", "drop", first) == {"dropped": 1}
    assert site.json("dead", "replay", "--job", "two") == {"replayed": 1}
    assert [run["number"] for run in site.wait_for("ran")] == [3]
    assert [letter["job"] for letter in site.json("dead", "list")] == ["one", "one"]
    assert site.ok("dead", "drop", "--all") == "Dropped 2 dead letters.\n"
    assert site.ok("dead", "list") == "No dead letters.\n"


@pytest.mark.slow
def test_100_listings_some_at_once_each_see_every_letter(site, letters):
    letters(30)
    script = """
        from supervisor.admin.letters.queue_reader import go_through
        for _ in range(25):
            seen = []
            go_through(app, seen.extend)
            print(len({held.letter.id for held in seen}))
    """
    with ThreadPoolExecutor(4) as pool:
        counts = "".join(pool.map(site.python, [script] * 4)).split()
    assert counts == ["30"] * 100
    assert len(site.json("dead", "list")) == 30


def test_replays_that_are_killed_or_run_twice_at_once_run_each_letter_once(site, broker, letters):
    letters(3000)
    site.open("fixed")

    def replay():
        command = [sys.executable, "-m", "supervisor", "jobs.py", "dead", "replay", "--all", "--json"]
        return subprocess.Popen(command, cwd=site.folder, env=site.env, stdout=subprocess.PIPE)

    site.python("""
        import signal
        from supervisor import cli
        from supervisor.admin.letters.queue_reader import _Reading
        if not os.fork():  # dies once a whole batch is sent, and before it is acknowledged
            _Reading._copy_those_that_stay = lambda _, letters: letters[1:] and os.kill(os.getpid(), signal.SIGKILL)
            cli.main(["jobs.py", "dead", "replay", "--all"])
        assert os.wait()[1] == signal.SIGKILL
    """)
    site.wait_for("ran", 2)
    both = [replay(), replay()]
    assert sum(json.loads(each.communicate()[0])["replayed"] for each in both) <= 3000
    until(lambda: len({run["number"] for run in site.marks("ran")}) == 3000)
    assert site.json("dead", "list") == []
    until(lambda: not (job := site.job("one"))["backlog"] and not job["set_aside"] and job["state"] == "idle")
    assert len(site.marks("ran")) == 3000


def test_a_letter_that_dies_again_while_its_replay_goes_on_is_kept_and_can_be_replayed(site, letters):
    letters(1)
    (first,) = site.json("dead", "list")
    slow = """
        import time
        from supervisor import cli
        from supervisor.admin.letters.queue_reader import _Reading
        read_batches = _Reading.read_batches

        def once_it_has_died_again(reading, visit):
            while reading._arrivals.empty():
                time.sleep(0.01)
            read_batches(reading, visit)

        _Reading.read_batches, _Reading._wait_until_active = once_it_has_died_again, lambda reading, **_: None
        assert cli.main(["jobs.py", "dead", "replay", "--all"]) == 0
    """
    assert site.python(slow) == "Replayed 1 dead letter.\n"
    (second,) = site.json("dead", "list")
    assert (second["id"], second["died"] > first["died"]) == (first["id"], True)
    site.open("fixed")
    site.ok("dead", "replay", "--all")
    site.wait_for("ran")


def test_a_letter_of_a_removed_job_is_kept_by_replay(site, letters):
    letters(2).stop()
    site.install("tasks/after_removal")
    done = site.run("dead", "replay", "--all")
    assert (done.returncode, done.stdout) == (1, "Replayed 1 dead letter.\n")
    assert "Kept 1 letter of 'two'" in done.stderr
    assert [letter["job"] for letter in site.json("dead", "list")] == ["two"]


def test_on_dead_is_told_and_its_own_failure_neither_loses_the_letter_nor_loops(site):
    site.install("tasks/failing_dead_hook")
    host = site.start()
    site.ok("send", "job", '{"number": 1}')
    host.says("[alert] dead")
    assert [(told["of"], told["body"], told["error"]) for told in site.marks("told")] == [
        ("job", '{"number": 1}', "Reject: no")
    ] * 2
    assert [letter["job"] for letter in site.json("dead", "list")] == ["job"]
    assert "alert: it has failed for good, so a dead letter went unreported" in site.run("status").stdout


def test_replaying_a_loops_letter_triggers_the_loop(site):
    site.install("tasks/failing_loop")
    site.start()
    site.letters(1)
    site.open("fixed")
    site.ok("dead", "replay", "--all")
    assert site.wait_for("ran")[0]["id"].endswith("-trigger")
    assert site.json("dead", "list") == []


def test_a_command_waits_for_a_queue_that_another_process_is_still_making(site, broker, relay):
    site.install("tasks/failing_tasks")
    with ThreadPoolExecutor() as pool:
        with faults.half_made(broker, Topology(site.name).dead):
            listing = pool.submit(site.json, "dead", "list", AMQP_URL=relay.url(broker.url))
            until(lambda: relay.accepted > 2 or listing.done())
        assert listing.result() == []
