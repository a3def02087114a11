"""A project with an `App` of its own in place of `actors.django`, as the manual of 0.2.0 had it."""

from tests.django.project import Project


def test_it_runs_its_jobs_in_production_and_in_a_test_case(site, postgres):
    project = Project(site, url := postgres.database())
    project.append("background.py", "own_app")
    project.append("tasks.py", "own_app_entry")
    project.append("accounts/jobs.py", "own_app_jobs")
    project.append("test_it.py", "own_app_tests")
    site.env |= {"APP_NAME": site.name, "STORE_URL": url}
    project.ok("migrate")
    host = site.start(file="tasks.py")
    assert "Welcome, first" in project.ok("test", "test_it")
    site.python("from accounts.jobs import register; register('first')", "tasks")
    host.says("[welcome] Welcome, first")
    unannounced = (
        "from accounts.jobs import User; User.objects.create(username='second', date_joined='2020-01-01T00:00Z')"
    )
    site.ok("pause", "registered_users", file="tasks.py")
    site.ok("cursor", "registered_users", "1", file="tasks.py")
    site.python(unannounced, "tasks")
    site.ok("resume", "registered_users", file="tasks.py")
    host.says("[registered_users] Welcome, second")
    assert "imports it anew" not in host.log
