"""Options and arguments as people write them."""

import dataclasses
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors import App, BadArguments, Event, RetryPolicy, UsageError, durations, options
from actors.settings import addresses
from actors.store import keys
from actors.testing import Sandbox


@pytest.mark.parametrize(
    "text", ["1h30m", " 1H 30M\r\n", "90 min", "1.5h", "1 hour and 30 minutes", "5400", 5400, timedelta(minutes=90)]
)
def test_a_duration_can_be_written_in_many_ways(text):
    assert durations.seconds(text, "every") == 5400


@pytest.mark.parametrize(
    "text", ["", "-5s", "1mm", "1,5s", "1:30", "1h30", "1 month", "s", True, None, float("nan"), -1, 10**400]
)
def test_what_is_not_clearly_a_duration_is_refused(text):
    with pytest.raises(UsageError, match="every="):
        durations.seconds(text, "every")


@given(st.integers(1, 10**10))
def test_a_duration_that_we_show_reads_back_as_nearly_the_same(milliseconds):
    assert durations.seconds(durations.show(milliseconds / 1000), "") == pytest.approx(milliseconds / 1000, rel=0.05)


@pytest.mark.parametrize("text", ["512MB", "512 mb", "512M", "512MiB", "0.5g", 2**29])
def test_a_size_can_be_written_in_many_ways(text):
    assert options.memory(text) == 2**29


@pytest.mark.parametrize(
    "url", ["amqp://u:p%2Fw@h", " AMQP://u:p%2Fw@H:5672/ \r\n", "'amqp://u:p%2fw@h/%2F'", "pyamqp://u:p%2Fw@h//"]
)
def test_a_url_can_be_pasted_in_many_ways(url):
    assert addresses.parse(url, "") == [addresses.Address("h", 5672, "/", "u", "p/w", 5, None)]


@given(st.text("/#?@:[]%, ;\\", max_size=4), st.text("/#?@:[]%, ;\\", max_size=4))
def test_no_part_of_a_password_is_ever_shown(before, after):
    try:
        shown = " ".join(f"{each} {each!r}" for each in addresses.parse(f"amqp://u:12{before}secret{after}@h", ""))
    except UsageError as error:
        shown = str(error)
    assert "secret" not in shown


def test_the_default_policy_waits_1_2_4_and_8_seconds_and_up_to_a_tenth_more():
    assert [RetryPolicy().wait_after(attempt) for attempt in range(1, 6)] == [1, 2, 4, 8, None]
    assert RetryPolicy().wait_after(4, draw=1) == pytest.approx(8.8)


@pytest.mark.parametrize(("first", "longest"), [("1s", 10), ("1m", 600), (0, 0)])
def test_attempt_5000_waits_the_longest_and_does_not_overflow(first, longest):
    assert RetryPolicy(attempts=10_000, first=first).wait_after(5000) == longest


def plain(user: int = 0): ...


@pytest.mark.parametrize(
    ("declare", "error"),
    [
        (lambda app: App("my shop"), "cannot be the name of an app"),
        (lambda app: App("shop", brokr=""), "Did you mean 'broker'"),
        (lambda app: Event("user.*"), "cannot be the name of an event"),
        (lambda app: RetryPolicy(attemps=3), "Did you mean 'attempts'"),
        (lambda app: RetryPolicy(attempts=0), "from 1"),
        (lambda app: app.loop(plain), "needs every="),
        (lambda app: app.loop(every=1)(lambda x: None), "must take no arguments"),
        (lambda app: app.task(retry=3)(plain), "must be a RetryPolicy"),
        (lambda app: app.task(processes=(4, 1))(plain), "wrong way round"),
        (lambda app: app.task(memory=512)(plain), "such as '512MB'"),
        (lambda app: app.task(once_per="usr")(plain), "Did you mean 'user'"),
        (lambda app: app.task(lambda *args: None), "travel by name"),
        (lambda app: app.task(lambda: (yield)), "would run nothing"),
        (lambda app: app.on("user.registered"), "is not an event"),
        (lambda app: app.around(plain), "one `yield`"),
        (lambda app: app.task(plain).later(datetime(2030, 1, 1)), "has no time zone"),
        (lambda app: app.spare_line(app.task(plain), start=0)(lambda a, b: []), "needs once_per="),
        (lambda app: app.spare_line(app.task(once_per="user")(plain))(lambda a, b: []), "needs start="),
        (lambda app: (app.task(group="g")(plain), app.loop(every=1, group="g")(lambda: 0)), "only with loops"),
    ],
)
def test_a_wrong_declaration_is_refused_with_its_fix(declare, error):
    with pytest.raises(UsageError, match=re.escape(error)):
        declare(App("shop"))


@dataclasses.dataclass
class Point:
    x: float


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


@pytest.fixture
def task():
    app = App("shop")

    @app.task
    def task(anything=None, number: int = 0, point: Point | None = None, when: datetime | None = None):
        return number

    with Sandbox(app):
        yield task


@pytest.mark.parametrize(
    "arguments",
    [
        {"anything": {1: 2}},
        {"anything": Point(1)},
        {"anything": range(3)},
        {"anything": Decimal("NaN")},
        {"number": 1.5},
        {"anything": object()},
        {"anything": "\ud800"},
        {"anything": nested(100)},
        {"anything": nested(100_000)},
        {"anything": "x" * 2**23},
        {"point": Point(float("nan"))},
        {"point": {"x": 1.0}},
        {"number": "7"},
        {"number": True},
        {"numbr": 7},
    ],
    ids=range(15),
)
def test_a_value_that_would_not_come_back_the_same_is_refused(task, arguments):
    with pytest.raises(BadArguments):
        task.send(**arguments)


def test_a_job_stays_a_plain_function_and_takes_what_fits(task):
    assert (task(number=3), task.__name__) == (3, "task")
    assert task.send(nested(99), 1, Point(1), when=datetime(2026, 1, 1, tzinfo=UTC))
    with pytest.raises(BadArguments, match="Nothing was sent, because of item 1"):
        task.send_many([{}, {"number": None}])


def test_an_event_that_a_subscriber_here_would_get_changed_is_refused():
    app, event = App("shop"), Event("happened")
    app.on(event, name="untyped")(lambda at: None)
    with Sandbox(app), pytest.raises(BadArguments, match=r"untyped would get .* in at"):
        app.publish(event, at=Point(1))


def test_equal_keys_are_one_key_and_others_are_not():
    noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
    assert len({keys.text_of(key) for key in (70, 70.0, "70", Decimal("70.00"))}) == 1
    assert keys.text_of(noon) == keys.text_of(datetime.fromisoformat("2026-01-01T13:00+01:00"))
    different = (7, 70, "07", ["a", "b"], "a,b", ["a,b"], 10**30, 10**30 + 1, "x" * 999, "x" * 1000, "\0")
    assert len({keys.text_of(key) for key in different}) == len(different)


def test_send_has_the_handlers_type_signature(tmp_path):
    (tmp_path / "user.py").write_text(
        "from actors import App\n"
        "@App('shop').task(processes=2)\n"
        "def job(number: int) -> None: ...\n"
        "job.send(number=1)\n"
        "job.later('1s').send(number='one')\n"
    )
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--follow-imports=silent",
        "--config-file=",
        tmp_path / "user.py",
    ]
    said = subprocess.run([*command, f"--cache-dir={tmp_path}"], capture_output=True, text=True).stdout
    assert re.findall(r"user.py:(\d+): error", said) == ["5"], said
