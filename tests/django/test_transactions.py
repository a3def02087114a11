"""Sends and other calls inside Django's transactions, and what `flush` deletes."""

import contextlib
import time

import pytest

from actors.store.database import Database
from tests.django.project import Project

pytestmark = pytest.mark.usefixtures("each_django")


@pytest.mark.slow_on_sqlite
def test_with_two_databases_a_write_takes_place_only_if_both_commit(offline, store_url):
    project = Project(offline, store_url).follow_the_manual()
    project.call("two_databases", "all_must_commit()", "it_commits_with_the_outer_store()")


def test_on_sqlite_calls_that_act_at_once_work_inside_atomic_and_outlast_its_rollback(offline):
    Project(offline, "db.sqlite3").follow_the_manual().call("locked_file", "they_last_however_it_ends()")


@pytest.mark.slow
def test_on_sqlite_hold_back_outlasts_the_rollback_that_its_snooze_causes(site):
    project = Project(site, path := site.folder / "db.sqlite3").follow_the_manual().install("locked_file")
    project.call("locked_file", "call_api.send_many([{'number': 1}, {'number': 2}])")
    host = project.start("--only", "call_api")
    site.wait_for("held back")
    assert host.stop() == 0
    with contextlib.closing(Database(str(path), site.name)) as db:
        ((held_until,),) = db.execute("select held from $rates")
    assert held_until > time.time() + 3000
    assert len(site.marks("held back")) == 1


@pytest.mark.slow_on_sqlite
def test_in_an_eager_sandbox_a_send_runs_at_once_or_at_its_commit(offline, store_url):
    done = Project(offline, store_url).follow_the_manual().manage("test", "tests.django.cases.eager_tests")
    assert done.returncode == 0 and "Ran 14 tests" in done.stderr, done.stderr


@pytest.mark.slow
def test_flush_deletes_the_apps_keys_and_schedules_and_no_other_apps(site, store_url):
    project = Project(site, store_url).follow_the_manual().install("flushing")
    project.ok("migrate")
    project.start("--only", "greet")
    project.call("flushing", "register('old')")
    assert "cancelled" in site._run(["manage.py", "flush"], b"no\n", {}).stdout
    project.ok("flush", "--noinput")
    assert project.call("flushing", "register('new')") == "['new'] ['new', 'old']\n"
    assert [(each["user_id"], each["name"]) for each in site.marks("greet")] == [(1, "old"), (1, "new")]
