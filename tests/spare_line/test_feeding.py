"""A spare line only stores the rows that it finds, so its handler's options apply to them."""

from datetime import UTC, datetime, timedelta

import pytest

from actors import App, Limit, Row
from actors.testing import Sandbox
from tests.lab.waiting import until

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


@pytest.fixture
def lines(site):
    site.env["STORE_URL"] = "store.sqlite3"
    site.install("spare_lines")
    return site


def table_of(count):
    def users(after, limit):
        return [Row(user, NOON - timedelta(minutes=1), {"user": user}) for user in range(1, count + 1)][after:][:limit]

    return users


def test_rows_run_at_their_handlers_rate_which_their_messages_do_not_use_up():
    app, ran = App("shop"), []

    @app.task(once_per="user", limit=Limit("mail", rate="1/m"))
    def welcome(user: int):
        ran.append((user, round((sandbox.now - NOON).total_seconds())))

    users = app.spare_line(welcome, start=0)(table_of(20))
    with Sandbox(app, now=NOON) as sandbox:
        welcome.send_many({"user": user} for user in range(1, 6))
        sandbox.start(users)
        sandbox.advance("30m")
    assert ran == [(user, 60 * (user - 1)) for user in range(1, 21)]


def test_a_sandbox_drains_a_table_of_many_batches():
    app, ran = App("shop"), []

    @app.task(once_per="user")
    def welcome(user: int):
        ran.append(user)

    users = app.spare_line(welcome, start=0, batch=5)(table_of(50))
    with Sandbox(app, now=NOON) as sandbox:
        sandbox.start(users)
        sandbox.drain()
    assert ran == list(range(1, 51))


def test_in_real_actors_the_rows_of_a_limited_handler_wait_as_its_runs(lines):
    lines.start("--only", "limited,for_limited")
    until(lambda: lines.job("limited")["runs"] == 1 and lines.job("limited")["backlog"] == 19)
    assert len(lines.json("runs", "list", "--job", "limited", "--state", "waiting")) == 19
    assert [run["user"] for run in lines.marks("ran")] == [1]


def test_a_backlog_stays_in_the_users_table_shows_as_behind_and_is_skipped_by_moving_the_cursor(lines):
    for host in "ab":
        lines.start("--only", "slow,for_slow", host=host)
    lines.wait_for("ran", 32)
    until(lambda: len(lines.job("for_slow")["hosts"]) == 2)
    assert "slow" not in str(lines.json("status")["problems"])
    assert lines.job("for_slow")["behind"] > 365 * 86400
    assert lines.json("cursor", "for_slow")["position"] <= 70
    assert len(lines.marks("ran")) == 32  # two are under way, since only the host that reads runs them
    lines.ok("cursor", "for_slow", "990")
    lines.open("go")
    lines.wait_for("ran", user=1000)
    assert not [run for run in lines.marks("ran") if 80 < run["user"] <= 990]
    until(lambda: lines.job("for_slow")["behind"] == 0)


def test_a_line_goes_on_while_another_with_the_same_handler_and_group_is_paused(lines):
    lines.start("--only", "first,second")
    lines.wait_for("ran", 2)
    assert lines.json("pause", "first")["done"]
    lines.open("more")
    lines.wait_for("ran", user=3)
