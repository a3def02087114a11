"""Finds the project's jobs as Django starts, so that every process knows the same ones."""

# mypy: disable-error-code="import-untyped"

from importlib import import_module

from django.apps import AppConfig, apps
from django.core import checks
from django.utils.module_loading import module_has_submodule

from actors.django.commits import stand_in_for_commits
from actors.django.under_test import is_testing
from actors.errors import UsageError, did_you_mean


class PerennialConfig(AppConfig):  # type: ignore[misc]
    name = "actors.django"
    label = "perennial"

    def ready(self) -> None:
        # Import here, not at the top. Creating the app loads the database's backend, and some backends import models,
        # which Django does not allow until the apps are loaded.
        from actors.django.checks import check_project, check_server
        from actors.django.project import app

        if is_testing():
            stand_in_for_commits()
        checks.register(check_project, "perennial")
        checks.register(check_server, checks.Tags.database)
        if app.celery_setting is not None:
            from actors.django.celery import adopt_from_setting

            adopt_from_setting(app.celery_setting, app)
        for module in _discovered(app.excluded):
            _import_discovered(module)
        for module in app.modules:
            import_module(module)


def _discovered(excluded: list[str]) -> list[str]:
    """The `tasks` and `jobs` modules of the installed apps."""
    installed = list(apps.get_app_configs())
    known = [name for each in installed for name in (each.name, f"{each.name}.tasks", f"{each.name}.jobs")]
    for name in excluded:
        if name not in known:
            raise UsageError(
                f'PERENNIAL["EXCLUDE"] has {name!r:.60}, which is no installed app, nor its tasks or jobs module.'
                f" {did_you_mean(name, known)}"
            )
    found = [
        f"{each.name}.{module}"
        for each in installed
        for module in ("tasks", "jobs")
        if each.name not in excluded and module_has_submodule(each.module, module)
    ]
    return [module for module in found if module not in excluded]


def _import_discovered(module: str) -> None:
    try:
        import_module(module)
    except UsageError:  # the module declares jobs, and one of them has a mistake
        raise
    except Exception as error:
        error.add_note(
            f"Perennial imports {module} to find jobs in it. If it has none, leave it out:"
            f' PERENNIAL["EXCLUDE"] = ["{module}"]'
        )
        raise
