"""Django's own tasks, beside our tracked ones in the same project."""

import os

from benchmarks.breadth import Times, case, side_by_side
from benchmarks.breadth.bare import INSERT_RUN, new_run


def _project(bench):
    """Sets up the project in `benchmarks/apps/django_shop`, here and for the supervisors, and returns its tasks."""
    import django

    bench.site.env["DJANGO_SETTINGS_MODULE"] = "benchmarks.apps.django_shop.settings"
    os.environ.update(bench.site.env)
    bench.app = "actors.django.main"
    django.setup()
    from benchmarks.apps.django_shop import tasks

    return tasks


def _seconds_for_a_run(bench, job, count):
    from actors.django import app

    app.jobs[job].send_many({"number": number} for number in range(1, count + 1))
    return bench.seconds_between_notes(count // 500, "--only", job) / 500


@case("Django's tasks", limit="our tracked no-op", aim=2, name_of="theirs")
@case("Django's async tasks", limit="our tracked no-op", aim=4, name_of="theirs_async")
def runs(bench, name_of):
    job = getattr(_project(bench), name_of).module_path
    return Times(_seconds_for_a_run(bench, job, 10_000), _seconds_for_a_run(bench, "ours", 20_000))


@case("Django's `enqueue` in `atomic()`", limit="Django, one insert and the commit")
def enqueue(bench):
    tasks = _project(bench)
    from django.db import connection, transaction

    tasks.ours.send(0)  # which makes the tables

    def insert():
        with connection.cursor() as cursor:
            cursor.execute(INSERT_RUN, new_run())

    return side_by_side(transaction.atomic(lambda: tasks.theirs.enqueue(1)), transaction.atomic(insert))
