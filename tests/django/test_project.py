"""`actors.django` in a project that follows the manual."""

import contextlib

import psycopg
import pytest

from actors.django.location import store_of
from actors.store import database, migrations
from tests.django.project import MAIN, Project


@pytest.mark.usefixtures("each_django")
@pytest.mark.parametrize("store_url", [pytest.param("sqlite", marks=pytest.mark.slow), "postgres"], indirect=True)
@pytest.mark.slow_on_sqlite
def test_a_send_inside_atomic_runs_if_and_only_if_that_commits(site, store_url):
    project = Project(site, store_url).follow_the_manual()
    project.append("accounts/jobs.py", "each_kind_of_send")
    project.add("settings.py", "ROOT_URLCONF = 'urls'\n")
    project.add("urls.py", "import views\nurlpatterns = []\n")
    project.add("views.py", "from accounts.jobs import *\nUser.objects.count()\n@app.task\ndef in_a_view(): ...\n")
    project.shell(
        """
        from django.core.management import call_command
        call_command("migrate")
        register("first")
        with transaction.atomic():
            send_each("kept")
            with pytest.raises(ZeroDivisionError), transaction.atomic():
                send_each("savepoint")
                1 / 0
        for using in ("default", "other"):
            with pytest.raises(ZeroDivisionError), transaction.atomic(using):
                note.send(f"rolled back {using}")
                1 / 0
        with transaction.atomic("other"):
            note.send("after the other commit")
        assert [each.name for each in tracked.schedules()] == ["kept"]
        """,
        AMQP_URL=None,  # there is no broker for this process
    )
    project.shell(
        """
        with pytest.raises(ZeroDivisionError), transaction.atomic(), immediately():
            note.send("immediately")
            1 / 0
        """
    )
    host = project.start()
    host.says("[welcome] Welcome, first")
    wanted = {f"kept {kind}" for kind in ("task", "event", "tracked", "async", "schedule")}
    wanted |= {"after the other commit", "immediately"}
    site.wait_for("note", len(wanted))
    assert "in_a_view" in project.ok("perennial", "check", "--settings", "settings")
    assert host.stop() == 0
    assert sorted(each["text"] for each in site.marks("note")) == sorted(wanted)
    assert "imports it anew" not in host.log


@pytest.mark.usefixtures("each_django")
def test_connections_are_looked_after_in_plain_and_async_runs(site, postgres):
    project = Project(site, url := postgres.database()).follow_the_manual()
    project.add("settings.py", "DATABASES['default'] |= {'CONN_MAX_AGE': None, 'CONN_HEALTH_CHECKS': True}\n")
    project.append("accounts/jobs.py", "querying_jobs")
    project.start()
    project.shell("plain.send(), plain.send(), awaiting.send(), awaiting.send()")
    assert len({each["session"] for each in site.wait_for("plain", 2)}) == 1
    assert len({each["session"] for each in site.wait_for("async", 2)}) == 2
    site.open("end")
    with psycopg.connect(url) as db:
        for session in {each["session"] for each in site.marks("plain") + site.marks("async")}:
            db.execute("select pg_terminate_backend(%s, 5000)", [session])
    project.shell("plain.send(leak=True), plain.send(), awaiting.send(), awaiting.send()")
    runs = site.wait_for("plain", 4) + site.wait_for("async", 4)
    assert {(each["attempt"], each["in_atomic"]) for each in runs} == {(1, False)}


@pytest.mark.usefixtures("each_django")
def test_a_test_run_reaches_neither_the_broker_nor_the_store(offline, store_url):
    project = Project(offline, store_url).follow_the_manual()
    project.append("accounts/jobs.py", "counting_jobs")
    project.append("accounts/tests.py", "sending_tests")
    done = project.manage("test", "--noinput", STORE_URL=store_url)  # a real send would fail, since there is no broker
    assert done.returncode == 0 and "Ran 9 tests" in done.stderr, done.stderr
    with contextlib.closing(database.Database(store_url, "shop")) as db:
        assert not migrations.has_current_tables(db)


def test_with_sqlite_a_transaction_that_reads_first_is_not_failed_by_an_actors_write(offline):
    project = Project(offline, "db.sqlite3").follow_the_manual()
    project.shell(
        """
        import sqlite3
        actor = sqlite3.connect("db.sqlite3", timeout=0, isolation_level=None)
        with transaction.atomic():  # the first send of all, which makes the tables
            count_users.enqueue("a").refresh()
        actor.execute("pragma journal_mode = wal")
        with transaction.atomic():
            connection.cursor().execute("select * from perennial_runs").fetchall()
            with pytest.raises(sqlite3.OperationalError, match="locked"):  # it is the actor that waits
                actor.execute("delete from perennial_runs")
            count_users.enqueue("b")
        """
    )


def test_wrong_settings_are_named_with_their_fix(offline):
    project = Project(offline, "db.sqlite3").follow_the_manual()
    project.add("settings.py", "exec(os.environ.get('WRONG', ''))\n")
    for wrong, answer in {
        "del PERENNIAL": 'PERENNIAL = {"NAME": "shop"}',
        "PERENNIAL['BROKR'] = ''": "BROKER",
        "PERENNIAL['database'] = 'defualt'": "not in DATABASES",
        "INSTALLED_APPS.pop()": "INSTALLED_APPS",
    }.items():
        done = offline.run("check", file=MAIN, DJANGO_SETTINGS_MODULE="settings", WRONG=wrong)
        assert done.returncode == 2 and answer in done.stderr and "Traceback" not in done.stderr
    assert "DJANGO_SETTINGS_MODULE" in offline.run("check", file=MAIN).stderr


@pytest.mark.parametrize("host", ["db.example", "/run/postgresql", "::1", "one,two"])
def test_the_store_gets_the_databases_own_login_and_options(host):
    class Connection:
        vendor = "postgresql"
        settings_dict = {  # noqa: RUF012
            "NAME": "my shop/1",
            "USER": "a@b",
            "PASSWORD": "p@ss /%&=#?",
            "HOST": host,
            "PORT": 6432,
            "OPTIONS": {"sslmode": "require", "pool": True, "assume_role": "the owner", "options": "-c search_path=x"},
        }

    database.check(url := store_of(Connection))
    assert psycopg.conninfo.conninfo_to_dict(url) == {
        "dbname": "my shop/1",
        "user": "a@b",
        "password": "p@ss /%&=#?",
        "host": host,
        "port": "6432",
        "sslmode": "require",
        "options": r"-c search_path=x -c role=the\ owner",
    }
    assert "ss%20" not in database.label(url)
