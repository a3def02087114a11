"""`RetryPolicy(give_up_after=)`, for each kind of work."""

import random
from datetime import UTC, datetime

import pytest

from actors import App, Debounce, Event, Limit, RetryPolicy, Row, Snooze, UsageError, current
from actors.messages.envelope import Envelope
from actors.protocol.queries import Ending
from actors.retry import Outcome
from actors.tasks.next_step import follow_up
from actors.testing import Sandbox

NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)
FOR_AN_HOUR = RetryPolicy(first="10m", give_up_after="1h")
MINUTES = [0, 10, 30, 60]  # the last wait would have been 40


def fail(key: int = 1) -> None:
    raise OSError("the partner is away")


async def fail_async() -> None:
    fail()


def minutes_of(sandbox):
    return [round((run.at - sandbox.runs[0].at).total_seconds() / 60, 2) for run in sandbox.runs]


@pytest.mark.parametrize(
    "options",
    [{}, {"once_per": "key"}, {"track": True}, {"limit": Limit("one", ordered=True)}, {"debounce": Debounce("5m")}],
)
def test_a_task_is_retried_until_that_long_after_its_first_attempt(options):
    app = App("shop")
    task = app.task(retry=FOR_AN_HOUR, **options)(fail)
    with Sandbox(app) as sandbox:
        task.later("1d").send()
        sandbox.advance("2d")
    assert minutes_of(sandbox) == MINUTES
    assert [letter.attempts for letter in sandbox.dead] == [4]


def test_an_async_subscriber_is_too():
    app, event = App("shop", defaults={"retry": FOR_AN_HOUR}), Event("happened")
    app.on(event)(fail_async)
    with Sandbox(app) as sandbox:
        app.publish(event)
        sandbox.advance("1d")
    assert minutes_of(sandbox) == MINUTES


def test_a_spare_lines_row_is_too():
    app = App("shop")
    task = app.task(retry=FOR_AN_HOUR, once_per="key")(fail)
    line = app.spare_line(task, start=0, every="1h", name="rows")(lambda after, _: [Row(1, NOON, {})][after:])
    with Sandbox(app, now=NOON) as sandbox:
        sandbox.start(line)
        sandbox.advance("4h")
    assert (minutes_of(sandbox), len(sandbox.dead)) == (MINUTES, 1)


@pytest.mark.parametrize("is_loop", [True, False])
def test_each_slot_has_the_whole_time(is_loop):
    app = App("shop", defaults={"retry": FOR_AN_HOUR})
    job = app.loop(every="2h")(fail) if is_loop else app.task(track=True)(fail)
    with Sandbox(app, now=NOON) as sandbox:
        sandbox.start(job) if is_loop else job.schedule("often", every="2h")
        sandbox.advance("3h30m")
    assert minutes_of(sandbox) == MINUTES + [120 + each for each in MINUTES]
    assert [letter.attempts for letter in sandbox.dead] == [4]


@pytest.mark.parametrize("track", [False, True])
def test_a_snooze_begins_the_time_anew_and_giving_way_does_not(track):
    app = App("shop")

    @app.task(retry=FOR_AN_HOUR, track=track)
    def poll() -> None:
        current().checkpoint()
        if len(sandbox.runs) == 1:
            raise Snooze("5h")
        fail()

    with Sandbox(app) as sandbox:
        poll.send()
        sandbox.advance("5h30m")
        sandbox.interrupt(poll)
        sandbox.advance("1d")
    assert minutes_of(sandbox) == [0, 10, 310, 320, 340, 340, 370]


@pytest.mark.parametrize("track", [False, True])
@pytest.mark.parametrize(
    ("before", "after", "minutes"),
    [
        (RetryPolicy(first="10m"), FOR_AN_HOUR, [0, 10, 30, 70, 90]),
        (FOR_AN_HOUR, RetryPolicy(first="10m", give_up_after="40m"), [0, 10, 30, 40]),
        (FOR_AN_HOUR, RetryPolicy(first="10m"), [0, 10, 30, 70, 150]),
    ],
    ids=["added", "shortened", "removed"],
)
def test_a_deploy_applies_to_a_retry_that_waits(track, before, after, minutes):
    app = App("shop")
    task = app.task(retry=before, track=track)(fail)
    with Sandbox(app) as sandbox:
        task.send()
        sandbox.advance("15m")
        task.retry = after
        sandbox.advance("1d")
    assert minutes_of(sandbox) == minutes


def test_the_time_travels_with_a_message_and_the_earlier_limit_ends_it():
    draw = random.Random(1)
    for _ in range(200):
        limit, attempts = draw.randrange(1, 100), draw.choice([None, 3, 10])
        policy = RetryPolicy(attempts, draw.uniform(0.5, 20), draw.choice([1, 2]), give_up_after=limit)
        next = Envelope(b"{}", "id", 1)
        now = began = draw.uniform(1.7e9, 1.8e9)
        while isinstance(next, Envelope):
            envelope = Envelope.unpack(next.pack(), now)
            now = max(now, envelope.due)
            _, next = follow_up("job", envelope, Ending(Outcome("failed"), now, "id"), policy, "host", draw.random())
        assert now - began < limit + 0.002
        assert next.attempts == attempts or now - began > limit - 0.002
        assert next.attempts <= policy.attempts


def test_a_retry_without_the_option_carries_no_time():
    _, retry = follow_up("job", Envelope(b"{}", "id", 1), Ending(Outcome("failed"), 5, "id"), RetryPolicy(), "host", 0)
    assert set(retry.pack().headers) == {"attempt", "due", "wait", "round"}


def test_days_of_retries_are_about_a_hundred_attempts():
    app = App("shop")
    task = app.task(retry=RetryPolicy(give_up_after="3d"))(fail)
    with Sandbox(app) as sandbox:
        task.send()
        sandbox.advance("4d")
    assert (minutes_of(sandbox)[-1], sandbox.dead[0].attempts) == (3 * 24 * 60, 112)


@pytest.mark.parametrize(
    ("options", "cause"), [({"give_up_after": "soon"}, "not a duration"), ({"give_up_after": 9, "first": 0}, "pause")]
)
def test_a_policy_that_cannot_work_is_refused(options, cause):
    with pytest.raises(UsageError, match=cause):
        RetryPolicy(**options)
