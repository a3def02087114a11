"""Schedules that are made at run time."""

import contextlib
from itertools import pairwise

import pytest

from actors.arguments import Payload
from actors.client import schedules
from actors.store.sql import MOST_BYTES
from actors.store.store import Store
from actors.tracked import counting
from tests.lab.probe import now
from tests.lab.waiting import until


def slots(site, account):
    return [entry["due"] for entry in site.marks("end", account=account)]


@pytest.mark.slow_on_sqlite
def test_schedules_keep_their_grid_on_two_hosts_and_never_overlap_or_start_early(keyed):
    keyed.install("tracked/scheduled")
    keyed.python("""
        sync.schedule("quick", every="200ms", arguments={"account": 1})
        sync.schedule("slow", every="100ms", arguments={"account": 2, "seconds": 0.5})
        sync.schedule("calendar", cron="* * * * * *", tz="europe/berlin", arguments={"account": 3})
        sync.schedule("hourly", every="1h", arguments={"account": 4})
        sync.schedule("polite", between="100ms", arguments={"account": 5, "seconds": 0.1})
        limited.schedule("limited", every="200ms", arguments={"account": 6})
    """)
    for name in "ab":
        keyed.start(host=name)
    for account in 1, 2, 3, 5, 6:
        keyed.wait_for("end", 3, account=account)
    keyed.python("""
        before = only("hourly")
        sync.schedule(" hourly ", every="60m", arguments={"account": 4})
        assert only("hourly") == before and before.outcome == "succeeded" and before.arguments == {"account": 4}
        assert (before.next_run - before.last_slot).total_seconds() == 3600
        assert [each.name for each in sync.schedules()] == ["calendar", "hourly", "polite", "quick", "slow"]
    """)
    assert len(slots(keyed, 4)) == 1
    for account, period in (1, 0.2), (2, 0.1), (3, 1), (6, 0.2):
        steps = [(later - earlier) / period for earlier, later in pairwise(slots(keyed, account))]
        assert all(step > 0.9 and step == pytest.approx(round(step), abs=0.02) for step in steps)
    assert all(start["wall"] >= start["due"] - 0.002 for start in keyed.marks("start"))
    slow = [entry["what"] for entry in keyed.marks(account=2)]
    assert all(earlier != later for earlier, later in pairwise(slow))


def test_a_schedule_is_changed_stopped_and_removed_and_one_that_fails_holds_up_no_other(keyed):
    keyed.install("tracked/scheduled")
    keyed.start()
    keyed.python("""
        from tests.lab.waiting import until
        sync.schedule("changing", every="1h", arguments={"account": 1})
        sync.schedule("stopping", every="100ms", arguments={"account": 2, "code": "fail(Stop())"})
        sync.schedule("failing", every="100ms", arguments={"account": 3, "code": "1 / 0"})
        sync.schedule("crashing", every="1h", arguments={"account": 4, "code": "current().attempt > 1 or os._exit(3)"})
        sync.schedule("removed", cron="0 0 1 1 *", arguments={"account": 5})
        assert f"{only('removed').next_run:%m-%d %H:%M}" == "01-01 00:00"
        until(lambda: only("stopping").state == "stopped" and only("failing").streak > 2)
        until(lambda: only("changing").outcome == only("crashing").outcome == "succeeded")
        assert "ZeroDivisionError" in only("failing").error
        assert [sync.unschedule(name) for name in ("removed", "removed", "failing")] == [True, False, True]
        sync.schedule("changing", every="100ms", arguments={"account": 6})
        sync.schedule("stopping", every="100ms", arguments={"account": 7})
    """)
    removed = now()
    for account in 6, 7:
        keyed.wait_for("end", 5, account=account, since=removed)
    assert len({start["id"] for start in keyed.marks("start", account=4)}) == 1
    assert not keyed.marks("start", account=5)
    assert len([start for start in keyed.marks("start", account=3) if start["t"] > removed]) <= 1
    assert [letter["message_id"].partition("@")[0] for letter in keyed.letters(1)] == ["failing"]


def test_a_schedule_outlives_every_process_and_the_brokers_data(site, broker, postgres):
    site.env["STORE_URL"] = postgres.database()
    site.install("tracked/scheduled")
    site.python("""
        import psycopg
        with psycopg.connect(os.environ["STORE_URL"]) as db:
            sync.within(db).schedule("never", every="100ms", arguments={"account": 0})
            db.rollback()
            sync.within(db).schedule("kept", every="100ms", arguments={"account": 1})
    """)
    host = site.start()
    site.wait_for("end")
    host.kill()
    broker.wipe()
    since = now()
    site.start()
    until(lambda: len([slot for slot in site.marks("end") if slot["t"] > since]) > 2)
    assert not site.marks("start", account=0)


def test_a_bad_schedule_is_refused_before_anything_is_stored(offline, tmp_path):
    offline.env["STORE_URL"] = str(tmp_path / "store.sqlite3")
    offline.install("tracked/scheduled")
    errors = offline.python("""
        one = {"account": 1}
        for name, options in [
            ("a", {"cron": "61 * * * *", "arguments": one}),
            ("a", {"cron": "@daily", "tz": "Mars/Olympus", "arguments": one}),
            ("a", {"arguments": one}),
            ("a", {"every": "1m", "arguments": {"acount": 1}}),
            ("a", {"every": "1m", "args": one}),
            ("", {"every": "1m", "arguments": one}),
        ]:
            try:
                sync.schedule(name, **options)
            except ValueError as error:
                print(error)
    """).splitlines()
    expected = ["61", "Mars/Olympus", "exactly one of", "Did you mean 'account'", "no option 'args'", "schedule's name"]
    assert [words in error for words, error in zip(expected, errors, strict=True)] == [True] * 6
    assert not (tmp_path / "store.sqlite3").exists()


def test_a_page_of_schedules_is_bounded_in_bytes(store_url):
    with contextlib.closing(Store(store_url, "app")) as db:
        for name in "abc":
            db.play(schedules.put("job", name, "{}", Payload(bytes(MOST_BYTES // 2), None), None))
        pages = list(schedules.pages(lambda ask: ask(db), "job", ""))
    assert [[each.status.name for each in page] for page in pages] == [["a", "b"], ["c"]]


def test_a_schedule_that_an_actor_has_claimed_only_to_plan_it_is_not_shown_as_running():
    with contextlib.closing(Store(":memory:", "app")) as db:
        db.play(schedules.put("job", "yearly", '{"cron":"0 0 1 1 *","tz":"UTC"}', Payload(b"{}", None), None))
        db.execute("update $runs set state = 'running', owner = 'actor'")
        status = schedules.find(db, "job", "", "yearly").status
    assert (status.state, f"{status.next_run:%m-%d %H:%M}") == ("waiting", "01-01 00:00")


def test_a_schedule_that_waits_only_to_be_planned_is_not_late(store_url):
    def lateness():
        steps = counting.steps(db)
        try:
            while True:
                next(steps)
        except StopIteration as end:
            return {job: waiting.late // 600 * 10 for job, waiting in end.value.jobs.items()}  # in minutes

    rules = {
        "later": ['{"every":7200,"immediately":false}'] * 300 + ['{"cron":"0 0 29 2 *","tz":"UTC"}'],
        "paused": ['{"every":60}'],
        "triggered": ['{"every":7200,"immediately":false}'],
        "at once": ['{"every":7200}'],
        "since": ['{"every":1200,"immediately":false}'],
        "varied": [f'{{"every":{7200 + number},"immediately":false}}' for number in range(300)],
    }
    with contextlib.closing(Store(store_url, "app")) as db:

        def put(job):
            with db.transaction():
                for name, rule in enumerate(rules[job]):
                    db.play(schedules.put(job, str(name), rule, Payload(b"{}", None), None))

        for job in list(rules)[:-1]:
            put(job)
        schedules.order(db, "paused", "0", "pause")
        schedules.order(db, "triggered", "0", "trigger")
        db.execute("update $runs set sent = sent - 3601, due = due - 3601, place = place - 3601")
        assert lateness() == {"later": 0, "paused": 0, "triggered": 60, "at once": 60, "since": 40}
        put("varied")  # more rules than are read must not hide the schedules that are late
        db.execute("update $runs set due = due - 4000 where job = 'varied'")
        assert lateness()["at once"] == 60
