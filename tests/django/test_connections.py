"""What a run does with Django's connections, and how the store's own connections are made."""

import psycopg
import pytest

from tests.django.project import Project
from tests.lab.waiting import until

PERSISTENT = "DATABASES['default']['CONN_MAX_AGE'] = None\n"
TENANTS = """
DATABASES["default"]["ENGINE"] = "django_tenants.postgresql_backend"
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
INSTALLED_APPS.insert(0, "django_tenants")
SHARED_APPS, TENANT_APPS = INSTALLED_APPS, ["accounts"]
TENANT_MODEL, TENANT_DOMAIN_MODEL = "accounts.Client", "accounts.Domain"
"""


@pytest.mark.usefixtures("each_django")
def test_a_timeout_cancels_the_runs_query_and_the_next_run_is_clean(site, postgres):
    project = Project(site, url := postgres.database()).follow_the_manual().install("slow_queries")
    project.add("settings.py", PERSISTENT)
    project.start()
    project.call("slow_queries", "send_each(600)")
    timed_out = site.wait_for("query", 5, seconds=600)
    with psycopg.connect(url, autocommit=True) as db:
        sleeping = "select 1 from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"
        until(lambda: not db.execute(sleeping).fetchall(), 40, "the queries to be cancelled")
    project.call("slow_queries", "send_each(0)")
    answered = site.wait_for("answer", 5)
    assert {each["pid"] for each in answered} == {each["pid"] for each in timed_out}  # no actor had to be killed


def tenants_project(site, postgres):
    project = Project(site, postgres.database())
    project.add("settings.py", PERSISTENT + TENANTS)
    return project


def test_with_the_manuals_hooks_each_kind_of_handler_reads_its_tenants_schema(site, postgres):
    project = tenants_project(site, postgres).follow_the_manual("with django-tenants").install("tenants")
    project.call("tenants", "make_schemas()", "send_as_each_tenant()")
    project.start()
    reads = site.wait_for("read", 14)
    assert {(each["wanted"], each["found"]) for each in reads} == {("red", "red"), ("blue", "blue")}
    assert sorted(each["schema"] for each in site.wait_for("greet", 2)) == ["blue", "red"]  # each has a user 1
    site.wait_for("timed out")
    site.open("late")
    site.wait_for("refused")


@pytest.mark.slow
def test_a_schema_that_one_run_sets_does_not_reach_the_next(site, postgres):
    project = tenants_project(site, postgres).follow_the_manual().install("tenants")
    project.start()
    project.call("tenants", "make_schemas()", "send_one_that_sets_a_schema()")
    assert {each["found"] for each in site.wait_for("read", 14)} == {"public"}


@pytest.mark.slow
def test_the_store_connects_with_the_databases_service_password_file_options_and_role(offline, postgres):
    login = psycopg.conninfo.conninfo_to_dict(url := postgres.database())
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(f'create role "owner of {login["dbname"]}"')
        db.execute(f'grant create on database {login["dbname"]} to "owner of {login["dbname"]}"')
    project = Project(offline, url).follow_the_manual()
    project.add("passwords", f"*:*:*:*:{login.pop('password')}\n")
    (offline.folder / "passwords").chmod(0o600)
    project.add("services", "[shop]\n" + "".join(f"{name}={value}\n" for name, value in login.items()))
    options = {"service": "shop", "passfile": "passwords", "options": "-c work_mem=7MB", "sslmode": "disable"}
    options["assume_role"] = f"owner of {login['dbname']}"
    project.add("settings.py", f"DATABASES['default'] = {{'ENGINE': default['ENGINE'], 'OPTIONS': {options}}}\n")
    asked = "select current_user, current_database(), current_setting('work_mem')"
    printed = project.shell(
        f"print(app.destination.store(app).use(lambda db: db.execute({asked!r})))", PGSERVICEFILE="services"
    )
    assert printed.strip() == str([(options["assume_role"], login["dbname"], "7MB")])
