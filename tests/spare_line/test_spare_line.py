"""The second way in, on SQLite and on PostgreSQL."""

import contextlib
import sqlite3
import subprocess
import sys
import time
from collections import Counter

import pytest

from tests.lab import broker as faults
from tests.lab.site import ROOT
from tests.lab.waiting import until


def register(site, ids, age=0):
    with contextlib.closing(sqlite3.connect(site.folder / "users.db", timeout=30)) as db, db:
        db.execute("create table if not exists users (id integer primary key, created real)")
        db.executemany("insert into users values (?, ?)", [(id, time.time() - age) for id in ids])


def welcomed(site, count, timeout=40):
    return sorted(entry["user"] for entry in site.wait_for("welcome", count, timeout))


def cursor(site):
    return site.json("cursor", "users")["position"]


def test_ten_users_get_one_welcome_each_though_half_of_the_events_are_lost(keyed):
    keyed.install("spare_line/welcoming")
    register(keyed, [])
    keyed.start()
    keyed.python("for user in range(2, 11, 2): app.publish(registered, user_id=user)")
    keyed.wait_for("welcome", 5)
    register(keyed, range(1, 11))
    until(lambda: cursor(keyed) == 10)
    assert welcomed(keyed, 10) == list(range(1, 11))
    until(lambda: keyed.job("users")["rescued"] == 5)


@pytest.mark.slow
def test_with_the_broker_down_10000_users_get_one_welcome_and_its_old_events_add_none(keyed, broker):
    keyed.install("spare_line/welcoming")
    users = range(101, 10_101)
    register(keyed, users, age=60)
    keyed.python(
        "app.publish_encoded(registered, [(b'{\"user_id\": %d}' % user, None) for user in range(101, 10_101)])"
    )
    broker.stop()
    keyed.start()
    assert welcomed(keyed, 10_000, 120) == list(users)
    broker.start()
    until(lambda: keyed.job("welcome")["duplicates"] == 10_000, 120)
    assert len(keyed.marks("welcome")) == 10_000


@pytest.mark.slow_on_sqlite
def test_it_fails_over_with_the_broker_down_and_one_host_runs_it_at_a_time(keyed, broker):
    keyed.install("spare_line/welcoming")
    register(keyed, range(1, 6), age=60)
    broker.kill()
    hosts = {name: keyed.start(host=name) for name in "ab"}
    (first,) = {entry["host"] for entry in keyed.wait_for("welcome", 5)}
    until(lambda: cursor(keyed) == 5)
    hosts[first].kill()
    register(keyed, range(6, 11), age=60)
    assert welcomed(keyed, 10) == list(range(1, 11))


@pytest.mark.slow_on_sqlite
def test_it_stops_at_a_young_row_and_a_second_pass_finds_one_that_commits_late(keyed):
    keyed.install("spare_line/welcoming")
    register(keyed, [4, 6], age=60)
    register(keyed, [7], age=-3600)
    register(keyed, [8], age=60)
    keyed.start()
    until(lambda: cursor(keyed) == 6)
    register(keyed, [5], age=60)
    assert welcomed(keyed, 3) == [4, 5, 6]
    assert cursor(keyed) == 6


@pytest.mark.slow_on_sqlite
def test_a_failing_row_holds_up_none_and_is_one_letter_though_both_lines_try_it(keyed, broker):
    keyed.install("spare_line/welcoming")
    register(keyed, range(11, 16), age=60)
    keyed.python("app.publish(registered, user_id=13)")
    broker.stop()
    host = keyed.start()
    assert welcomed(keyed, 4) == [11, 12, 14, 15]
    host.says("[users] dead")
    broker.start()
    host.says("[welcome] dead")
    assert [(letter["job"], letter["attempts"]) for letter in keyed.letters(1)] == [("welcome", 3)]
    assert faults.depth(broker, f"{keyed.name}.dead") == 0  # so there is no second one on its way to the store
    assert len(keyed.marks("try", user=13)) == 6
    keyed.open("fixed")
    keyed.ok("dead", "replay", "--all")
    assert welcomed(keyed, 5) == [11, 12, 13, 14, 15]


@pytest.mark.slow_on_sqlite
def test_kill_9_at_each_step_loses_no_row(keyed):
    keyed.install("spare_line/welcoming", DIES_AT_EACH_STEP=True)
    register(keyed, range(101, 221), age=60)
    keyed.start()
    until(lambda: len(keyed.marks("killed")) == 8 and cursor(keyed) == 220, 90)
    assert welcomed(keyed, 120) == list(range(101, 221))


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("backwards", "row 2 follows 3"),
        ("naive time", "not an aware datetime"),
        ("wrong arguments", "row 1: the arguments do not fit welcome"),
        ("raises", "ZeroDivisionError"),
    ],
)
def test_a_bad_source_gives_a_clear_error_and_nothing_is_skipped(site, fault, error):
    site.env["STORE_URL"] = "store.sqlite3"
    site.install("spare_line/welcoming", FAULT=fault)
    register(site, [1, 2, 3], age=60)
    site.start().says(error)
    until(lambda: error in str(site.json("status")["problems"]))
    assert cursor(site) == 0
    site.open("fixed")
    assert welcomed(site, 3) == [1, 2, 3]
    site.healthy()


@pytest.mark.slow_on_sqlite
def test_a_command_moves_the_cursor(keyed):
    keyed.install("spare_line/welcoming")
    register(keyed, range(1, 7), age=7200)
    assert "moved from 0 to 4" in keyed.ok("cursor", "users", "4")
    assert keyed.run("cursor", "users", "soon").returncode == 2
    keyed.start()
    assert welcomed(keyed, 2) == [5, 6]
    keyed.ok("cursor", "users", "2")
    assert welcomed(keyed, 4) == [3, 4, 5, 6]
    elsewhere = keyed.run("cursor", "users", "1", "--store", "another.sqlite3")
    assert (elsewhere.returncode, elsewhere.stdout) == (2, "")
    assert "does not use the store" in elsewhere.stderr


def test_the_sign_up_example_survives_a_broker_outage(site, broker):
    folder = ROOT / "examples" / "signup"
    site.env |= {"SIGNUP_DATABASE": str(site.folder / "users.db"), "STORE_URL": "store.sqlite3"}
    member, marketing = (site.start(file=str(folder / f"{name}.py")) for name in ("member", "marketing"))

    def sign_up(email):
        command = [sys.executable, folder / "register.py", email]
        return subprocess.run(command, env=site.env, capture_output=True, text=True, check=True).stdout

    site.healthy(file=str(folder / "marketing.py"))
    assert sign_up("one@example.com") == "Registered one@example.com.\n"
    marketing.says("A coupon for user 1")
    member.says("Welcome, one@example.com")
    broker.kill()
    assert "The spare lines will find the row" in sign_up("two@example.com")
    member.says("Welcome, two@example.com")
    marketing.says("A coupon for user 2")
    assert Counter(word for word in (member.log + marketing.log).split() if word in ("Welcome,", "coupon")) == {
        "Welcome,": 2,
        "coupon": 2,
    }


def test_a_spare_line_can_be_paused(site):
    site.env["STORE_URL"] = "store.sqlite3"
    site.install("spare_line/welcoming")
    register(site, [1], age=60)
    site.start()
    site.wait_for("welcome")
    assert site.json("pause", "users")["done"]
    register(site, [2], age=60)
    assert (site.job("users")["state"], cursor(site)) == ("paused", 1)
    site.ok("resume", "users")
    assert welcomed(site, 2) == [1, 2]


def test_pausing_a_handler_stops_its_spare_line_too_until_it_is_resumed(site):
    site.env["STORE_URL"] = "store.sqlite3"
    site.install("spare_line/welcoming", WITH_WITNESS=True)
    register(site, [1], age=60)
    site.start()
    until(lambda: cursor(site) == 1)
    assert site.json("pause", "welcome")["done"]
    site.python("app.publish(registered, user_id=100)")
    register(site, [2], age=60)
    register(site, [3])  # once the other line has waited out its lag, this one has had several turns
    site.wait_for("seen", user=3)
    assert (welcomed(site, 1), cursor(site)) == ([1], 1)
    site.ok("resume", "welcome")
    assert welcomed(site, 4) == [1, 2, 3, 100]


def test_a_function_that_kills_its_actor_is_a_crash_loop_with_backoff(site):
    site.env["STORE_URL"] = "store.sqlite3"
    site.install("spare_line/welcoming", SOURCE_KILLS_ACTOR=True)
    register(site, [1], age=60)
    site.start()
    until(lambda: site.job("users")["state"] == "crashing", 20, "the state `crashing`")
    assert "exited with status 3" in str(site.json("status")["problems"])
    reads = site.wait_for("read", 5)
    assert reads[4]["t"] - reads[3]["t"] >= 1
