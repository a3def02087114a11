"""`python manage.py copy_celery_beat`, which copies django-celery-beat's rows into stored schedules."""
# mypy: disable-error-code="import-untyped"

from typing import Any

from django.core.management.base import BaseCommand, CommandError

from actors.django import beat_rows
from actors.django.project import app
from actors.errors import PerennialError


class Command(BaseCommand):  # type: ignore[misc]
    help = "Copies django-celery-beat's enabled periodic tasks into stored schedules. It is safe to run it again."

    def handle(self, *_: Any, **__: Any) -> None:
        if not app.adoption or beat_rows.JOB not in app.jobs:
            raise CommandError(
                'This needs django_celery_beat in INSTALLED_APPS, a store, and PERENNIAL["CELERY"] with "BEAT" left on.'
            )
        failures = 0
        try:
            app.adoption.declare_jobs()
            for name, outcome, is_fine in beat_rows.copy_rows(app.adoption.celery_app, app):
                self.stdout.write(f"{name!r}: {outcome}")
                failures += not is_fine
        except PerennialError as error:
            raise CommandError(str(error)) from None
        if failures:
            raise CommandError(f"{failures} of the rows could not be copied. The others were.")
