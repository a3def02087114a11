"""A project with an `App` of its own in place of `actors.django`, as the manual of 0.2.0 had it."""

from tests.django.project import Project

FILES = {
    "background.py": """
from django.db import connections

from actors import App

app = App("shop")


def close_old_connections():
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close_if_unusable_or_obsolete()


@app.around
def database():
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()
""",
    "tasks.py": """
import os

import django
from django.utils.module_loading import autodiscover_modules

from background import app  # noqa: F401

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")  # as in your manage.py
django.setup()
autodiscover_modules("jobs")
""",
    "accounts/jobs.py": """
from django.contrib.auth.models import User
from django.db import transaction

from actors import Event, Row
from background import app

user_registered = Event("user.registered")


def register(name: str) -> None:
    with transaction.atomic():
        user = User.objects.create(username=name)
        transaction.on_commit(lambda: app.publish(user_registered, user_id=user.pk), robust=True)


@app.on(user_registered, once_per="user_id")
def welcome(user_id: int) -> None:
    print(f"Welcome, {User.objects.get(pk=user_id).username}")


@app.spare_line(welcome, start=0)
def registered_users(after: int, limit: int) -> list[Row]:
    users = User.objects.filter(pk__gt=after).order_by("pk")[:limit]
    return [Row(user.pk, user.date_joined, {"user_id": user.pk}) for user in users]
""",
}

TEST = """
from django.contrib.auth.models import User
from django.test import TestCase

from accounts.jobs import app, register
from actors.testing import Sandbox

class Registering(TestCase):
    def test_a_new_user_is_welcomed(self):
        with Sandbox(app) as sandbox:
            with self.captureOnCommitCallbacks(execute=True):
                register("first")
            sandbox.drain()
        assert User.objects.count() == 1
"""


def test_it_runs_its_jobs_in_production_and_in_a_test_case(site, postgres):
    project = Project(site, url := postgres.database())
    for name, text in (FILES | {"test_it.py": TEST}).items():
        project.add(name, text.replace('App("shop")', f'App("{site.name}")'))
    site.env["STORE_URL"] = url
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
