"""Finds the app that a command names.

Most commands need only the app's name and jobs, which its supervisors know, so they work without the app's code.
"""

import contextlib
import importlib.util
import sys
from argparse import Namespace

import msgspec

from actors import App
from actors.errors import BrokerUnavailable, UsageError
from actors.protocol.specs import AppSpec, JobSpec
from actors.settings import Settings, from_environment, state_folder
from actors.store.database import is_postgres
from supervisor.commands.broker import connect_to
from supervisor.commands.fleet import Fleet
from supervisor.fleet import app_file
from supervisor.fleet.app_file import AppFile
from supervisor.processes import loading


def _import_app(target: str) -> tuple[App, AppSpec]:
    with contextlib.redirect_stdout(sys.stderr):  # what the app prints as it loads must not spoil --json
        return loading.load(target)


def load(arguments: Namespace) -> tuple[App, AppSpec]:
    """Imports the app, for a command that needs its code. Other commands use `find`."""
    try:
        return _import_app(arguments.app)
    except UsageError as error:
        if app_file.read(arguments.app.strip()):
            raise UsageError(f"{error} (`{arguments.command}` needs the app's code, and not only its name.)") from None
        raise


def find(arguments: Namespace) -> tuple[App, AppSpec]:
    """Finds the app that the APP argument gives, as an app's name or as a module or file to import.

    An `App` that is found by name has no jobs, so read them from the `AppSpec`.

    A word such as `shop` may be both a name and a module. It counts as a name if that app has run on this host, and its
    broker and store are known without the code. Otherwise the import is tried first.
    """
    name = arguments.app.strip()
    saved = app_file.read(name)
    if (saved and not _missing_settings(saved)) or not _names_code(name):
        return _by_name(name, saved)
    try:
        return _import_app(name)
    except UsageError as error:
        if saved:
            return _by_name(name, saved)
        with contextlib.suppress(UsageError):
            if not name.lower().endswith(".py"):
                return _by_name(name, None)
        known = " or ".join(app_file.names()[:5])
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


def _by_name(name: str, saved: AppFile | None) -> tuple[App, AppSpec]:
    if saved and saved.has_named_broker and Settings().broker is None:
        raise UsageError(f"The supervisors of {name} do not use the private broker. Give their --broker or AMQP_URL.")
    store = saved.store if saved and saved.store and not is_postgres(saved.store) else None
    app = App(name, store=store)
    trouble = "no supervisor of it answers"
    try:
        jobs = _reported_jobs(app)
    except BrokerUnavailable as error:
        jobs = []
        trouble = str(error)
    if saved and not jobs:
        jobs = saved.jobs
    if not jobs:
        others = f" It knows {', '.join(known[:10])}." if (known := app_file.names()) else ""
        raise UsageError(
            f"There is no module {name!r} here, and no app of that name in the state folder {state_folder()}.{others}"
            f" Give the app's file, or its supervisor's --state-dir ({trouble})."
        )
    return app, AppSpec(name=name, broker=None, store=store, jobs=jobs, environment=from_environment())


def _reported_jobs(app: App) -> list[JobSpec]:
    """Asks the supervisors for the app's jobs. During a deploy, the result has the jobs of every running version."""
    jobs: dict[str, JobSpec] = {}
    with connect_to(*app.settings.addresses()) as connection:
        # Ask only if the exchange exists. Asking declares it, and a mistyped app name must leave nothing in the broker.
        reports = Fleet(app, connection).ask() if connection.has_exchange(app.topology.heartbeats.exchange) else []
    for report in reports:
        with contextlib.suppress(msgspec.ValidationError):  # a later release may have more kinds of job
            jobs |= {job.name: job for job in msgspec.json.decode(report.specs, type=list[JobSpec])}
    return list(jobs.values())
