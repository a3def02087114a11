"""Finds the app that a command names.

Most commands need only the app's name and jobs, which its supervisors know, so they work without the app's code.
"""

import contextlib
import importlib.util
import sys
from argparse import Namespace

from actors import App
from actors.definitions import AppDefinition
from actors.errors import UsageError
from actors.lifecycle import for_a_command
from actors.protocol.specs import AppSpec
from actors.settings import Settings
from actors.store.database import is_postgres
from supervisor.admin.admin import Admin
from supervisor.admin.errors import UnknownApp
from supervisor.commands.output import note
from supervisor.fleet import app_file
from supervisor.fleet.app_file import AppFile
from supervisor.processes import loading


def _import_app(target: str) -> tuple[App, AppSpec]:
    # What the app prints as it loads must not spoil --json.
    with contextlib.redirect_stdout(sys.stderr), for_a_command():
        return loading.load(target)


def load(arguments: Namespace) -> tuple[App, AppSpec]:
    """Imports the app, for a command that needs its code. Other commands use `admin` or `find`."""
    try:
        return _import_app(arguments.app)
    except UsageError as error:
        if app_file.read(arguments.app.strip(), Settings()):
            raise UsageError(f"{error} (`{arguments.command}` needs the app's code, and not only its name.)") from None
        raise


def find(arguments: Namespace) -> tuple[AppDefinition, AppSpec]:
    """The app's settings and its jobs, for a command that makes its own connections."""
    with admin(arguments) as found:
        return found.access.app, found.access.spec()


def admin(arguments: Namespace) -> Admin:
    """Finds the app that the APP argument gives, as an app's name or as a module or file to import.

    A word such as `shop` may be both a name and a module. It counts as a name if that app has run on this host, and its
    broker and store are known without the code. Otherwise the import is tried first.
    """
    name = arguments.app.strip()
    saved = app_file.read(name, Settings())
    if (saved and not _missing_settings(saved)) or not _names_code(name):
        return _by_name(name)
    try:
        return Admin(_import_app(name)[0], on_progress=note)
    except UsageError as error:
        if saved:
            return _by_name(name)
        with contextlib.suppress(UsageError):
            if not name.lower().endswith(".py"):
                return _by_name(name)
        known = " or ".join(app_file.names(Settings())[:5])
        advice = f"give the app's name as APP{': ' * bool(known)}{known}"
        raise UsageError(f"{error} (To reach its supervisors without the code, {advice}.)") from None


def _names_code(target: str) -> bool:
    package = target.partition(":")[0].partition(".")[0]
    return target.lower().endswith(".py") or not package.isidentifier() or bool(importlib.util.find_spec(package))


def _missing_settings(saved: AppFile) -> bool:
    settings = Settings()
    return (saved.has_named_broker and settings.broker is None) or (
        is_postgres(saved.store) and settings.named_store is None
    )


def _by_name(name: str) -> Admin:
    with contextlib.ExitStack() as on_failure:
        found = on_failure.enter_context(Admin(name, on_progress=note))
        try:
            found.jobs()
        except UnknownApp as error:
            raise UsageError(f"There is no module {name!r} here. {error}") from None
        on_failure.pop_all()
    return found
