"""Headers, what `current()` knows, expiry, an app's defaults, and triggering a loop from code."""

import asyncio
import pickle
import textwrap
from datetime import UTC, datetime, timedelta

import pytest

from actors import App, RetryPolicy, Row, Snooze, UsageError
from actors.messages.envelope import Envelope
from actors.testing import Sandbox
from tests.lab import broker as queues
from tests.lab.waiting import until

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def test_headers_last_through_timers_snoozes_retries_replays_and_reach_on_dead(site):
    site.install("tasks/tenant_headers")
    site.start()
    sent = float(site.python("import time; print(time.time()); job.later('300ms').send(7)", TENANT="acme"))
    wanted = {"tenant": "acme", "token": "a name of ours", "CC": "one of the broker's"}
    assert site.json("dead", "show", site.letters(1)[0]["id"])["headers"] == wanted | {"token": "***"}
    site.open("mended")
    site.ok("dead", "replay", "--all")
    runs = site.wait_for("ran", 4)
    assert [run["headers"] for run in [*runs, *site.wait_for("told")]] == [wanted] * 5
    assert (runs[2]["arguments"], int(sent) <= runs[2]["sent"] <= runs[0]["wall"]) == ({"number": 7}, True)


def test_another_producers_text_headers_reach_the_handler_on_every_attempt(site, broker):
    site.install("tasks/foreign_headers")
    site.start()
    site.healthy()
    headers = {"x-request-id": "7", "attempt": "theirs", "number": 5, "huge": "x" * 9000}
    queues.publish(broker, "", f"{site.name}.task.job", b"{}", headers=headers)
    assert [run["headers"] for run in site.wait_for("ran", 2)] == [{"x-request-id": "7", "attempt": "theirs"}] * 2


@pytest.mark.parametrize(
    ("returned", "phrase"),
    [({"tenant": 7}, "must be text"), (["a"], "Return a dict"), ({"big": "x" * 9000}, "limit is 8,192")],
)
def test_bad_headers_fail_the_send_and_name_the_hook(returned, phrase):
    app = App("shop")
    job = app.task(lambda: None, name="job")

    @app.on_send
    def tenant():
        return returned

    with Sandbox(app) as sandbox, pytest.raises(UsageError, match=f"tenant.*{phrase}"):
        job.send()
    assert sandbox.sent == []


def test_work_that_has_expired_is_logged_and_counted_but_neither_run_nor_a_letter(site):
    site.install("tasks/expiring")
    site.python("import time; job.expires('10ms').send('late'); job.expires('1h').send('fresh'); time.sleep(0.02)")
    host = site.start()
    host.says("[job] expired: it was not started")
    until(lambda: site.job("job")["expired"] == 1)
    assert [run["name"] for run in site.wait_for("ran")] == ["fresh"]
    assert site.json("dead", "list") == []


@pytest.mark.parametrize("error", [ValueError(), Snooze("10s")])
def test_a_retry_or_a_snooze_that_would_come_after_the_expiry_is_not_made(error):
    app = App("shop")

    @app.task(expires="5s", retry=RetryPolicy(first="10s"))
    def job():
        raise error

    with Sandbox(app) as sandbox:
        job.send()
        sandbox.advance("1h")
    assert ([run.outcome for run in sandbox.runs], sandbox.dead) == (["expired"], [])


def test_a_lifetime_counts_from_the_due_time_whichever_way_the_options_are_chained():
    app = App("shop")
    job = app.task(lambda: None, name="job", expires="1s")
    with Sandbox(app, now=NOW) as sandbox:
        job.later("1h").send()
        job.later("1h").expires("10m").send()
        job.expires("10m").later("1h").send()
        with pytest.raises(UsageError, match="expire before it is due"):
            job.later("1h").expires(NOW + timedelta(minutes=5)).send()
        job.expires(NOW - timedelta(seconds=1)).send()
        sandbox.advance("2h")
    assert [run.outcome for run in sandbox.runs] == ["expired", "succeeded", "succeeded", "succeeded"]


def test_only_a_message_that_version_1_would_misread_has_version_2():
    plain, with_headers = Envelope(b"{}", "id", 0), Envelope(b"{}", "id", 0, headers={"a": "b"})
    expiring, typed = Envelope(b"{}", "id", 0, expires=5), Envelope(b"{}", "id", 0, types="[]")
    assert [each.pack().type[-1] for each in (plain, with_headers, expiring, typed)] == ["1", "1", "2", "2"]
    assert [Envelope.unpack(each.pack(), 0) for each in (with_headers, expiring, typed)] == [
        with_headers,
        expiring,
        typed,
    ]


def test_defaults_hold_for_jobs_that_take_the_option_and_do_not_give_it():
    defaults = {"timeout": "5m", "retry": RetryPolicy(8), "concurrency": 4, "keep_keys": "1d", "tz": "Asia/Tokyo"}
    app = App("shop", defaults=defaults)
    plain = app.task(lambda: None, name="plain", timeout=None)
    keyed = app.task(lambda user: None, name="keyed", once_per="user", concurrency=2)
    often, nightly = (
        app.loop(every=1, name="often")(lambda: None),
        app.loop(cron="@daily", name="nightly")(lambda: None),
    )
    line = app.spare_line(keyed, start=0, name="line")(lambda after, limit: list[Row]())
    assert (plain.timeout, plain.retry.attempts, plain.concurrency) == (None, 8, 4)
    assert (keyed.keep_keys, line.concurrency, line.timeout, often.timeout) == (86400, 2, 300, 300)
    assert "Asia/Tokyo" in nightly.spec().schedule
    with pytest.raises(UsageError, match="Did you mean 'timeout'"):
        App("shop", defaults={"timout": 1})


def test_code_triggers_a_loop_once_on_any_number_of_hosts_and_is_told_if_none_runs(site):
    site.install("tasks/triggered_report")
    attempt = "try: report.trigger()\nexcept Exception as error: print(error)"
    assert "No supervisor" in site.python(attempt)
    for host in "ab":
        site.start(host=host)
    site.healthy(hosts=2)
    for count in (1, 2):
        assert site.python(attempt) == ""
        site.wait_for("ran", count)
    site.ok("trigger", "report")
    assert [run["id"].endswith("-trigger") for run in site.wait_for("ran", 3)] == [True] * 3


def test_a_sandbox_can_be_awaited_on_the_tests_own_event_loop():
    app, seen = App("shop"), []

    async def note():
        seen.append(asyncio.get_running_loop())

    app.on_start(note), app.on_stop(note)
    job, loop = app.task(note, name="job"), app.loop(cron="@yearly", name="loop")(note)

    async def test():
        async with Sandbox(app) as sandbox:
            await job.later("1m").send_async()
            await loop.trigger_async()
            with pytest.raises(UsageError, match="drain_async"):
                sandbox.drain()
            await sandbox.advance_async("1m")
        assert [run.job for run in sandbox.runs] == ["loop", "job"]
        assert seen == [asyncio.get_running_loop()] * 4

    asyncio.run(test())


def test_a_generator_behind_a_decorator_is_a_dead_letter_and_not_a_success():
    def rows():
        yield

    app = App("shop")
    job = app.task(lambda: rows(), name="job")
    with Sandbox(app) as sandbox:
        job.send()
        sandbox.drain()
    assert "Remove the `yield`" in sandbox.dead[0].error


PICKLED = App("pickled")


@PICKLED.task
def double(number: int):
    return 2 * number


def test_a_task_pickles_as_its_function_would():
    assert pickle.loads(pickle.dumps(double)) is double
    assert pickle.loads(pickle.dumps(PICKLED.task(textwrap.dedent)))(" a") == "a"
