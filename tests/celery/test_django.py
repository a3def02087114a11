"""An adopted app in a Django project."""

import textwrap

from tests.django.project import MAIN, Project

IMPORTS = """
from datetime import timedelta
from django.contrib.auth.models import User
from django.db import transaction
from django.utils.timezone import now
from django_celery_beat.models import *
from accounts.tasks import greet
"""
SETTINGS = """
INSTALLED_APPS += ["actors.django", "django_celery_beat"]
PERENNIAL = {"NAME": %r, "CELERY": "accounts.tasks.celery_app"}
CELERY_WORKER_CONCURRENCY = 1
"""


def test_sends_join_atomic_and_beats_rows_are_copied_once(site):
    project = Project(site, "db.sqlite3")
    project.add("settings.py", SETTINGS % site.name)
    site.install("celery/django_tasks", file="accounts/tasks.py")
    site.env["DJANGO_SETTINGS_MODULE"] = "settings"

    def shell(source):
        project.ok("shell", "-v", "0", "-c", IMPORTS + textwrap.dedent(source))

    def schedules():
        return {each["name"]: each for each in site.json("schedules", "list", file=MAIN)}

    project.ok("migrate")
    project.start()
    shell("""
        with transaction.atomic():
            greet.delay("rolled back")
            transaction.set_rollback(True)
        with transaction.atomic():
            greet.delay("ann")
            User.objects.create(username="ann")

        def row(name, task="greet", **fields):
            PeriodicTask.objects.create(name=name, task=task, args=f'["{name}"]', kwargs='{"how": "hi"}', **fields)

        second = IntervalSchedule.objects.create(every=1, period="seconds")
        row("often", interval=second)
        row("once", interval=second, one_off=True)
        row("not yet", interval=second, start_time=now() + timedelta(days=1))
        row("expired", interval=second, expires=now())
        row("off", interval=second, enabled=False)
        row("misspelt", task="great", interval=second)
        row("monthly", interval=IntervalSchedule.objects.create(every=30, period="days"))
        row("nightly", crontab=CrontabSchedule.objects.create(minute=5, hour=3, timezone="Asia/Tokyo"))
        row("clocked", clocked=ClockedSchedule.objects.create(clocked_time=now() + timedelta(days=2)), one_off=True)
    """)
    done = project.manage("copy_celery_beat")
    assert (done.returncode, "'misspelt': not copied: there is no task 'great'" in done.stdout) == (1, True)
    site.wait_for("greeted", 2, name="often", how="hi")
    before = schedules()
    assert before["nightly"]["rule"] == "cron 5 3 * * * Asia/Tokyo"

    shell("PeriodicTask.objects.filter(name__in=['misspelt', 'often']).update(enabled=False)")
    assert "'often': removed" in project.ok("copy_celery_beat")
    after = schedules()
    assert sorted(after) == ["clocked", "expired", "monthly", "nightly", "not yet", "once"]
    assert all(after[name]["next_run"] == before[name]["next_run"] for name in ("clocked", "monthly", "nightly"))
    assert (after["once"]["state"], after["expired"]["state"]) == ("stopped", "stopped")
    others = [(each["name"], each["is_known"]) for each in site.marks("greeted") if each["name"] != "often"]
    assert [each for each in others if each[0] != "nightly"] == [("ann", True), ("once", False)]
