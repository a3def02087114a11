"""Finds the app for an operator's command: by its name if supervisors know it, so that its code need not load."""

import contextlib
import importlib.util
from argparse import Namespace

import msgspec

from actors import App
from actors.errors import BrokerUnavailable, UsageError
from actors.protocol.specs import AppSpec, JobSpec
from actors.settings import Settings, from_environment, state_folder
from actors.store.database import is_postgres
from supervisor.commands.common import connect_to, import_app
from supervisor.commands.fleet import Fleet
from supervisor.fleet import app_file
from supervisor.fleet.app_file import AppFile


def find(arguments: Namespace) -> tuple[App, AppSpec]:
    """An app that is found by its name has no `jobs`, so take them from the spec.

    A package often has its app's name. The name comes first if it has run here and needs no setting from the code.
    """
    name = arguments.app.strip()
    saved = app_file.read(name)
    if (saved and not _missing_settings(saved)) or not _names_code(name):
        return _by_name(name, saved)
    try:
        return import_app(name)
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
    app, trouble = App(name, store=store), "no supervisor of it answers"
    try:
        jobs = _reported_jobs(app)
    except BrokerUnavailable as error:
        jobs, trouble = [], str(error)
    if not (jobs := jobs or (saved.jobs if saved else [])):
        others = f" It knows {', '.join(known[:10])}." if (known := app_file.names()) else ""
        raise UsageError(
            f"There is no module {name!r} here, and no app of that name in the state folder {state_folder()}.{others}"
            f" Give the app's file, or its supervisor's --state-dir ({trouble})."
        )
    return app, AppSpec(name=name, broker=None, store=store, jobs=jobs, environment=from_environment())


def _reported_jobs(app: App) -> list[JobSpec]:
    """During a deploy, these are the jobs of every version that runs."""
    jobs: dict[str, JobSpec] = {}
    with connect_to(*app.settings.addresses()) as connection:
        # Asking would make the exchange, and a mistyped name must leave nothing behind.
        reports = Fleet(app, connection).ask() if connection.has_exchange(app.topology.heartbeats.exchange) else []
    for report in reports:
        with contextlib.suppress(msgspec.ValidationError):  # a later release may have more kinds of job
            jobs |= {job.name: job for job in msgspec.json.decode(report.specs, type=list[JobSpec])}
    return list(jobs.values())
