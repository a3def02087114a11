"""Finds the project's jobs as Django starts, so that every process knows the same ones."""

# mypy: disable-error-code="import-untyped"

from importlib import import_module

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules


class PerennialConfig(AppConfig):  # type: ignore[misc]
    name = "actors.django"
    label = "perennial"

    def ready(self) -> None:
        from actors.django.project import app

        autodiscover_modules("tasks", "jobs")
        for module in app.modules:
            import_module(module)
