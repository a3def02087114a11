"""Adopts the Celery app that `PERENNIAL["CELERY"]` names."""
# mypy: disable-error-code="import-untyped"

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from django.apps import apps

from actors.app import App
from actors.celery import adopt
from actors.django import beat_rows
from actors.errors import UsageError, did_you_mean

_KEYS = ("APP", "OPTIONS", "BEAT", "SEND", "EXCLUDE")


def adopt_from_setting(setting: object, app: App) -> None:
    """The setting is the Celery app's path, or a dict with that path in "APP" and the arguments of `adopt`."""
    as_dict = setting if isinstance(setting, Mapping) else {"APP": setting}
    given: dict[str, Any] = {str(key).strip().upper(): value for key, value in as_dict.items()}
    for key in sorted(given.keys() - _KEYS):
        raise UsageError(f'PERENNIAL["CELERY"] has no key {key!r:.60}. {did_you_mean(key, _KEYS)}')
    path = given.pop("APP", None)
    try:
        celery_app = resolve_name(str(path))
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(
            f'PERENNIAL["CELERY"] names {path!r:.100}, which cannot be imported: {error}. Give the path of the Celery'
            ' app, such as "shop.celery.app".'
        ) from error
    adopt(celery_app, app, **{key.lower(): value for key, value in given.items()})
    if app.adoption and given.get("BEAT", True) and apps.is_installed("django_celery_beat"):
        app.adoption.warnings.append(
            "django-celery-beat's rows are read only by `manage.py copy_celery_beat`. Run that after each change to"
            ' them, or keep `celery beat` and set "BEAT" to False.'
        )
        if app.settings.named_store:
            beat_rows.declare_job(celery_app, app)
