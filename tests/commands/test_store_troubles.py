"""`status` and the log tell of whatever is wrong in the store."""

import contextlib

import psycopg
import pytest

from actors.store.store import Store
from supervisor.monitoring.stats import MOST_SHOWN, SHOWN_FOR, RecentErrors
from supervisor.store_watch import old_snapshots
from supervisor.store_watch.errors import LONGEST_CONFLICT, Failures
from supervisor.store_watch.old_snapshots import OldSnapshots
from tests.lab.waiting import until


@contextlib.contextmanager
def snapshot_held(url):
    with psycopg.connect(url, application_name="pg_dump") as dump:
        dump.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        yield dump.execute("select pg_backend_pid()").fetchone()[0]


def leave_old_rows(url):
    with psycopg.connect(url) as connection:
        connection.execute(
            "insert into perennial_checks (app, job, limit_key, ready)"
            " select '', '', '', 0 from generate_series(1, %s)",
            [old_snapshots.DEAD_ROWS],
        )
        connection.execute("delete from perennial_checks")


def test_a_snapshot_is_named_once_it_is_old_and_keeps_many_rows_from_being_vacuumed(postgres):
    url, long_after = postgres.database(), old_snapshots.HELD_FOR + 1
    with contextlib.closing(Store(url, "shop")) as store:
        snapshots = OldSnapshots(store)
        assert snapshots.check(0) == ""
        with snapshot_held(url) as pid:
            assert (snapshots.check(0), snapshots.check(long_after)) == ("", "")
            leave_old_rows(url)
            assert f"session {pid} (pg_dump, as lab)" in until(lambda: snapshots.check(long_after))
            assert OldSnapshots(store).check(0) == ""
        assert snapshots.check(long_after) == ""


@pytest.mark.slow
def test_status_names_an_old_snapshot_until_it_has_gone(site, postgres):
    url = site.env["STORE_URL"] = postgres.database()
    site.install("failing")
    host = site.start()
    site.healthy()
    with snapshot_held(url) as pid:
        leave_old_rows(url)
        host.says(f"session {pid} (pg_dump", timeout=60)
        assert f"pg_terminate_backend({pid})" in site.json("status")["problems"][0]
    site.healthy()


def test_an_error_is_logged_once_and_still_shown_after_it_has_passed(site, postgres):
    url = site.env["STORE_URL"] = postgres.database()
    site.install("failing")
    host = site.start()
    site.healthy()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("alter table perennial_outbox rename column made to lost")
        host.says('column "made" does not exist')
        until(lambda: 'column "made" does not exist' in str(site.json("status")["problems"]))
        connection.execute("alter table perennial_outbox rename column lost to made")
    (shown,) = site.healthy()["hosts"][0]["store_errors"]
    assert ('column "made"' in shown["text"], host.log.count('column "made"')) == (True, 1)


def test_each_new_error_is_logged_once_and_a_conflict_is_a_problem_only_if_it_lasts():
    failures = Failures()
    assert [failures.failed("count", "busy", now, is_conflict=True) for now in (0, 1)] == [True, False]
    assert failures.problems == []
    assert failures.failed("count", "busy", LONGEST_CONFLICT + 1, is_conflict=True)
    assert [failures.failed("prune", error, 12, is_conflict=False) for error in "aab"] == [True, False, True]
    assert failures.problems == ["busy", "b"]
    assert [failures.succeeded(duty) for duty in ("count", "relay", "prune")] == [False, False, True]
    assert failures.failed("prune", "a", 13, is_conflict=False)


def test_only_the_latest_errors_are_shown_and_only_for_a_while():
    errors = RecentErrors()
    for number in [*range(MOST_SHOWN), 0, MOST_SHOWN]:
        errors.add(str(number), 1)
    assert [each.text for each in errors.shown(SHOWN_FOR)] == ["2", "3", "4", "0", "5"]
    assert errors.shown(SHOWN_FOR + 1) == []
