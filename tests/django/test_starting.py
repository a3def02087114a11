"""What happens as Django starts: finding jobs, schedules made at import, and the system checks."""

import json
import re

import pytest

from tests.django.project import MAIN, Project

UNUSED_POSTGRES = "postgresql://shop@127.0.0.1:1/shop"  # the checks connect to nothing


@pytest.mark.usefixtures("each_django")
def test_tests_write_no_schedule_to_the_real_database_and_each_starts_with_none(offline):
    project = Project(offline, "db.sqlite3").follow_the_manual().install("schedule_at_import")
    done = project.manage("test", "tests.django.cases.isolated_tests", PYTEST_CURRENT_TEST=None)
    assert done.returncode == 0 and "Ran 6 tests" in done.stderr, done.stderr
    assert not (offline.folder / "db.sqlite3").exists()


@pytest.mark.slow
def test_so_it_is_under_pytest_django(offline, django_6):
    offline.python_path = django_6
    project = Project(offline, "db.sqlite3").follow_the_manual().install("schedule_at_import")
    assert "9 passed" in project.pytest("isolated_tests", "isolated_functions")
    assert not (offline.folder / "db.sqlite3").exists()


def test_a_schedule_made_at_import_is_written_by_the_supervisor_and_starts_no_thread(site):
    project = Project(site, "db.sqlite3").follow_the_manual().install("schedule_at_import")
    project.call("schedule_at_import", "has_no_thread()")
    project.ok("perennial", "check")
    assert not (site.folder / "db.sqlite3").exists()  # a command, which may be of another release, changes nothing
    host = project.start("--only", "report")
    site.wait_for("report")
    assert host.stop() == 0
    assert "imports it anew" not in host.log


@pytest.mark.slow
def test_flush_keeps_the_schedules_that_are_made_at_import(offline, store_url):
    project = Project(offline, store_url).follow_the_manual().install("schedule_at_import")
    project.ok("migrate")
    project.call("schedule_at_import", "report.schedule('by hand', every='1h')")
    project.ok("flush", "--noinput")
    assert project.call("schedule_at_import", "print([each.name for each in report.schedules()])") == "['hourly']\n"


@pytest.mark.slow
def test_the_checks_warnings_are_among_doctors_findings_and_in_the_supervisors_log(site):
    project = checked_project(site, "db.sqlite3")
    site.env["SET_UP"] = "no autocommit"
    done = project.manage("perennial", "doctor", "--json")
    (finding,) = (each for each in json.loads(done.stdout)["findings"] if "perennial.W001" in each["text"])
    assert finding["result"] == "warning" and "W001" not in done.stderr
    assert "perennial.W001" in project.manage("perennial", "check").stderr
    project.start("--only", "welcome").says("perennial.W001")


@pytest.mark.slow
def test_an_app_whose_tasks_cannot_be_imported_can_be_left_out_as_the_error_says(offline):
    project = Project(offline, "db.sqlite3").follow_the_manual()
    project.add("legacy/__init__.py", "")
    project.add("legacy/tasks.py", "import a_queue_that_is_not_installed\n")
    project.add("settings.py", "INSTALLED_APPS.append('legacy')\n")
    advice = 'PERENNIAL["EXCLUDE"] = ["legacy.tasks"]'
    assert advice in project.manage("check").stderr
    assert advice in offline.run("check", file=MAIN, DJANGO_SETTINGS_MODULE="settings").stderr
    project.add("settings.py", f"{advice}\n")
    assert "welcome" in offline.ok("check", file=MAIN, DJANGO_SETTINGS_MODULE="settings")
    project.add("settings.py", "PERENNIAL['EXCLUDE'] = ['legasy']\n")
    assert "Did you mean" in project.manage("check").stderr


def checked_project(offline, database=UNUSED_POSTGRES):
    project = Project(offline, database).follow_the_manual()
    project.add("settings.py", "from tests.django.cases import set_ups\nset_ups.apply(globals())\n")
    project.add("flusher/__init__.py", "")
    project.add("flusher/management/commands/flush.py", "")
    project.add("bad_job.py", "from actors.django import app\n@app.task\ndef bad(value: 'Missing'): ...\n")
    return project


@pytest.mark.parametrize(
    ("set_up", "wanted"),
    [
        ("", ""),
        ("misspelt, bad job, bad broker, mirror, pool class, serializable", "E001 E001 E002 E003 E005 W006 W007"),
        ("router, no autocommit, own flush, store url", "W001 W002 W004 W005"),
        ("in memory", "W003"),
        ("another kind, named broker", "E004"),
    ],
)
def test_the_system_checks_name_what_could_only_fail_later(offline, set_up, wanted):
    printed = checked_project(offline).manage("check", SET_UP=set_up)
    assert sorted(re.findall(r"\(perennial\.(\w+)\)", printed.stderr)) == wanted.split(), printed.stderr
    assert printed.returncode == ("E" in wanted) and "Traceback" not in printed.stderr


@pytest.mark.slow
def test_psycopg2_fails_the_checks_and_the_supervisors_own_commands(offline):
    project = checked_project(offline)
    assert "perennial.E006" in project.manage("check", SET_UP="psycopg2").stderr
    done = offline.run("doctor", file=MAIN, DJANGO_SETTINGS_MODULE="settings", SET_UP="psycopg2")
    assert done.returncode and "pip install 'psycopg[binary]'" in done.stdout + done.stderr


@pytest.mark.slow
def test_migrate_finds_that_the_stores_server_takes_no_writes(offline, postgres):
    project = Project(offline, postgres.database()).follow_the_manual()
    done = project.manage("migrate", PGOPTIONS="-c default_transaction_read_only=on")
    assert "perennial.E005" in done.stderr


@pytest.mark.usefixtures("each_django")
def test_the_loss_of_an_undocumented_name_of_djangos_is_named_and_nothing_is_sent(offline):
    Project(offline, "db.sqlite3").follow_the_manual().call("renaming", "each_loss_is_named()")
