"""What the supervisor imports: `python -m supervisor actors.django.main`."""

# mypy: disable-error-code="import-untyped"

import os
from importlib import import_module

import django
from django.apps import apps
from django.conf import settings
from django.core.checks import run_checks
from django.db import connections

from actors.errors import UsageError

if not (settings.configured or os.environ.get("DJANGO_SETTINGS_MODULE")):
    raise UsageError(
        "Django's settings are not named. Set DJANGO_SETTINGS_MODULE, or run `python manage.py perennial`."
    )
django.setup()
if not apps.is_installed("actors.django"):
    raise UsageError('Add "actors.django" to INSTALLED_APPS.')
app = import_module("actors.django.project").app

# A task may be declared in any module that the views import.
if urls := getattr(settings, "ROOT_URLCONF", None):
    import_module(urls)

# Run the system checks, since neither a supervisor nor `doctor` goes through Django's command line.
for found in run_checks(tags=["perennial"]):
    if found.is_silenced():
        continue
    text = f"{found.msg} {found.hint or ''}".strip()
    if found.is_serious():
        raise UsageError(text)
    app.framework.warnings.append(f"{text} ({found.id})")

# Actors are forked from this process, and must not share a connection that a query at import has opened.
for connection in connections.all(initialized_only=True):
    connection.close()
    if getattr(connection, "pool", None):
        connection.close_pool()
