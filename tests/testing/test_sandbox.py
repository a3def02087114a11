"""`actors.testing`, as users would use it."""

import asyncio
import sys
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from actors import App, BadArguments, Event, PerennialError, Reject, RetryPolicy, Row, Snooze, UsageError, current
from actors.testing import Sandbox

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


@pytest.fixture
def app():
    return App("shop", broker="amqp://127.0.0.1:1")


def test_it_shows_what_was_sent_and_runs_it_when_its_time_comes(app):
    ran = []

    @app.task
    async def remind(at: datetime):
        await asyncio.sleep(0)
        ran.append((at, current().attempt))

    with Sandbox(app, now=NOON) as sandbox:
        remind.later("10m").send(NOON)
        with pytest.raises(BadArguments):
            remind.send("soon")
        assert [(sent.name, sent.arguments, sent.due) for sent in sandbox.sent] == [
            ("remind", {"at": NOON}, NOON + timedelta(minutes=10))
        ]
        sandbox.advance("599s")
        assert ran == []
        sandbox.advance("1s")
    assert ran == [(NOON, 1)]


def test_retries_follow_the_policy_and_end_in_a_letter_that_the_hook_hears_of(app):
    told = []
    app.on_dead(name="alert")(told.append)

    @app.task
    def failing():
        raise ValueError("no")

    with Sandbox(app, now=NOON) as sandbox:
        failing.send()
        sandbox.advance("1h")
    assert [(run.at - NOON).total_seconds() for run in sandbox.runs if run.job == "failing"] == [0, 1, 3, 7, 15]
    assert told == sandbox.dead
    assert [(letter.error, letter.attempts) for letter in sandbox.dead] == [("ValueError: no", 5)]


def test_events_cross_apps_and_keys_and_the_spare_line_follow_the_real_rules(app):
    marketing, registered, welcomed, coupons = App("marketing"), Event("registered"), [], []

    @app.on(registered, once_per="user")
    def welcome(user: int):
        if user == 3:
            raise Reject("no")
        welcomed.append(user)

    @marketing.on(registered)
    def coupon(user: int):
        coupons.append(user)

    @app.spare_line(welcome, start=0)
    def users(after, limit):
        return [Row(user, NOON, {"user": user}) for user in (1, 2, 3) if user > after]

    with Sandbox(app, marketing, now=NOON) as sandbox:
        sandbox.start(users)
        app.publish(registered, user=1)
        app.publish(registered, user=1)
        sandbox.advance("29s")
        assert (welcomed, coupons) == ([1], [1, 1])
        sandbox.advance("2h")
    assert (welcomed, len(sandbox.dead)) == ([1, 2], 1)


def test_a_started_loop_keeps_its_calendar(app):
    dues = []
    nightly = app.loop(cron="0 3 * * *", tz="Europe/Berlin", name="nightly")(lambda: dues.append(current().due))
    with Sandbox(app, now=NOON) as sandbox:
        sandbox.start(nightly)
        sandbox.advance("2d")
    assert dues == [datetime(2026, 1, day, 2, tzinfo=UTC) for day in (2, 3)]


def test_the_clock_starts_only_from_an_aware_datetime():
    with pytest.raises(UsageError, match="must be a datetime with a time zone"):
        Sandbox(App("shop"), now="2027-01-01T00:00Z")


def test_a_job_that_never_lets_time_pass_is_an_error_not_a_hang(app, monkeypatch):
    monkeypatch.setattr("actors.testing.world.MOST_STEPS", 100)

    @app.task
    def restless():
        raise Snooze(0)

    with Sandbox(app) as sandbox, pytest.raises(PerennialError, match="100 steps"):
        restless.send()
        sandbox.drain()


def test_annotations_may_name_what_is_defined_further_down(offline):
    source = """
from dataclasses import dataclass
from actors import App
from actors.testing import Sandbox

app = App("shop")

def key(order: Order): return order.id

@app.task(once_per=key)
def charge(order: Order): print(order)

@app.on_dead
def alert(letter: Letter): ...

from actors import DeadLetter as Letter

@dataclass
class Order:
    id: int
"""
    lazy = "" if sys.version_info >= (3, 14) else "from __future__ import annotations"
    (offline.folder / "jobs.py").write_text(lazy + source)
    twice = "with Sandbox(app) as sandbox: charge.send(Order(7)); charge.send(Order(7)); sandbox.drain()"
    assert offline.python(twice) == "Order(id=7)\n"


def test_a_snooze_gives_a_task_all_its_attempts_again(app):
    attempts = []

    @app.task
    def track():
        attempts.append(current().attempt)
        if len(attempts) % 100 == 50:
            raise ConnectionError
        if len(attempts) <= 505:
            raise Snooze("1m")

    with Sandbox(app) as sandbox:
        track.send()
        sandbox.advance("1d")
    assert (sandbox.dead, sandbox.runs[-1].outcome) == ([], "succeeded")
    assert attempts[49:52] == [1, 2, 1]


def test_a_snooze_gives_a_loops_slot_all_its_attempts_again(app):
    attempts, endings = [], [ValueError(), Snooze("1m"), ValueError(), Snooze("1m")]

    @app.loop(every="1d", retry=RetryPolicy(attempts=2))
    def poll():
        attempts.append(current().attempt)
        if endings:
            raise endings.pop(0)

    with Sandbox(app) as sandbox:
        sandbox.start(poll)
        sandbox.advance("1h")
    assert (attempts, sandbox.dead) == ([1, 2, 1, 2, 1], [])


@pytest.mark.parametrize(("first", "waits"), [("10s", [10, 20, 40, 80, 100]), ("500ms", [0.5, 1, 2, 4, 5])])
def test_waits_grow_to_ten_times_the_first_unless_the_longest_is_given(app, first, waits):
    @app.task(retry=RetryPolicy(attempts=6, first=first))
    def failing():
        raise ValueError

    with Sandbox(app, now=NOON) as sandbox:
        failing.send()
        sandbox.advance("1h")
    assert [(after.at - before.at).total_seconds() for before, after in pairwise(sandbox.runs)] == waits


def test_two_errors_in_a_task_group_are_retried_as_one_would_be(app):
    async def fetch():
        raise ConnectionError

    @app.task(retry=RetryPolicy(on=ConnectionError))
    async def fetch_both():
        async with asyncio.TaskGroup() as group:
            group.create_task(fetch())
            group.create_task(fetch())

    with Sandbox(app) as sandbox:
        fetch_both.send()
        sandbox.advance("1h")
    assert [letter.attempts for letter in sandbox.dead] == [5]


def group(*errors):
    return BaseExceptionGroup("several", errors)


@pytest.mark.parametrize(
    ("error", "on", "attempts"),
    [
        pytest.param(group(KeyError(), ConnectionError()), ConnectionError, 5, id="one is named"),
        pytest.param(group(KeyError(), group(KeyError(), ConnectionError())), OSError, 5, id="a nested one is named"),
        pytest.param(group(KeyError(), ValueError()), ConnectionError, 1, id="none is named"),
        pytest.param(group(ConnectionError(), Reject("no")), ConnectionError, 1, id="one is a Reject"),
        pytest.param(group(KeyError(), group(KeyError(), Reject("no"))), BaseException, 1, id="a nested one is"),
    ],
)
def test_an_exception_group_is_retried_if_on_names_any_of_its_errors_and_none_is_a_reject(app, error, on, attempts):
    @app.task(retry=RetryPolicy(on=on))
    def failing():
        raise error

    with Sandbox(app) as sandbox:
        failing.send()
        sandbox.advance("1h")
    assert [letter.attempts for letter in sandbox.dead] == [attempts]


@pytest.mark.parametrize("track", [False, True])
def test_a_task_that_is_declared_inside_the_sandbox_runs_too(app, track):
    with Sandbox(app) as sandbox:

        @app.task(track=track)
        def imported_late(): ...

        imported_late.send()
        sandbox.drain()
        assert [(run.job, run.outcome) for run in sandbox.runs] == [("imported_late", "succeeded")]
