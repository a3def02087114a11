"""Django's system checks, for set-ups that would otherwise fail only at a send, or in an actor."""

# mypy: disable-error-code="import-untyped"

import contextlib
import importlib.util
import os
from collections.abc import Iterator, Sequence
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning
from django.core.management import get_commands
from django.db import connections, router

from actors.django.project import app
from actors.django.under_test import is_testing
from actors.errors import UsageError
from actors.store.database import is_postgres, label

_NAME_THE_PRIMARY = 'Name the database that your data is written to in PERENNIAL["DATABASE"].'
_SEPARATE_STORE = 'set PERENNIAL["DATABASE"] to None and name a separate store in STORE_URL'
_REPEATABLE_READ = 3  # the values of psycopg's `IsolationLevel`
_SERIALIZABLE = 4


def check_project(**_: object) -> list[CheckMessage]:
    """The checks that need no connection, which Django runs before most commands."""
    found = [Error(problem, id="perennial.E001") for problem in app.unknown_keys]
    found += _check_jobs()
    if not is_testing():  # a test run has databases of its own, and uses neither the store nor the broker
        found += _check_addresses()
        found += _check_autocommit()
        found += _check_database(connections[app.alias]) if app.alias else []
    return found


def check_server(databases: Sequence[str] | None = None, **_: object) -> list[CheckMessage]:
    """Checks that the store's server accepts writes. Django runs this in `migrate` and in `check --database`."""
    if is_testing() or app.store_alias not in (databases or ()) or connections[app.alias].vendor != "postgresql":
        return []
    with connections[app.alias].cursor() as cursor:
        cursor.execute("show transaction_read_only")
        return [_read_only("its server takes no writes")] if cursor.fetchone()[0] == "on" else []


def _check_jobs() -> Iterator[CheckMessage]:
    try:
        if app.jobs:
            app.spec()
    except UsageError as error:
        yield Error(str(error), id="perennial.E002")


def _check_addresses() -> Iterator[CheckMessage]:
    try:
        if app.settings.broker is not None:
            app.settings.addresses()
        if app.settings.named_store is not None:
            app.settings.store()
    except UsageError as error:
        yield Error(str(error), id="perennial.E003")


def _check_autocommit() -> Iterator[CheckMessage]:
    if len(settings.DATABASES) == 1:
        return
    for alias, entry in settings.DATABASES.items():
        if not entry.get("AUTOCOMMIT", True):
            yield Warning(
                f"The database {alias!r} has AUTOCOMMIT off, so Django does not tell of its commits. A send inside"
                " transactions on two databases follows only one of them.",
                hint="Turn AUTOCOMMIT on and use atomic(), or send after your last commit.",
                id="perennial.W001",
            )


def _check_database(connection: Any) -> Iterator[CheckMessage]:
    if app.store_alias is None:
        yield from _check_unfit_database(connection)
        return
    yield from _check_store_url()
    yield from _check_writes(connection)
    if connection.vendor == "postgresql":
        yield from _check_driver(connection)
        yield from _check_options(connection)
    if (owner := get_commands()["flush"]) != "actors.django":
        yield Warning(
            f"The `flush` command of {owner} hides Perennial's, so it will leave runs, schedules and keys behind.",
            hint=f'Put "actors.django" before "{owner}" in INSTALLED_APPS.',
            id="perennial.W002",
        )


def _check_unfit_database(connection: Any) -> Iterator[CheckMessage]:
    """Reports that the database cannot be a store, unless another store is named."""
    if app.settings.named_store is not None:
        return
    kind = "SQLite in memory, which no other process can reach" if connection.vendor == "sqlite" else connection.vendor
    problem = f"The database {app.alias!r} is {kind}. A store must be PostgreSQL or a SQLite file."
    hint = f'Name such a database in PERENNIAL["DATABASE"], or {_SEPARATE_STORE}.'
    needing_a_store = [job.name for job in app.jobs.values() if _needs_a_store(job)]
    # With no broker named, the development broker provides a store.
    if needing_a_store and app.settings.broker is not None:
        yield Error(f"{problem} The job {needing_a_store[0]} needs one.", hint=hint, id="perennial.E004")
    else:
        after = "Without one, a send is lost if its process dies just after the commit."
        yield Warning(f"{problem} {after}", hint=hint, id="perennial.W003")


def _needs_a_store(job: Any) -> bool:
    with contextlib.suppress(UsageError):  # `_check_jobs` reports it
        return bool(job.spec().keyed)
    return False


def _check_store_url() -> Iterator[CheckMessage]:
    try:
        named = app.settings.store()
    except UsageError:  # `_check_addresses` reports it
        return
    if _database_in(named) != _database_in(app.settings.app_store or ""):
        yield Warning(
            f"The store is {label(named)}. Unless that is the database {app.alias!r}, each send in atomic() will fail.",
            hint='Remove STORE_URL, or set PERENNIAL["DATABASE"] to None.',
            id="perennial.W004",
        )


def _database_in(location: str) -> str:
    """Returns a store's database name, or its SQLite file's real path.

    The host is left out, since Django may reach the database through a pooler while the store connects directly.
    """
    return label(location).rpartition("/")[2] if is_postgres(location) else os.path.realpath(location)


def _check_writes(connection: Any) -> Iterator[CheckMessage]:
    entry = connection.settings_dict
    if primary := entry["TEST"]["MIRROR"]:
        yield _read_only(f"it mirrors {primary!r}")
    elif entry["OPTIONS"].get("target_session_attrs") in ("read-only", "standby", "prefer-standby"):
        yield _read_only("its target_session_attrs asks for one")
    elif connection.vendor == "sqlite" and "mode=ro" in str(entry["NAME"]):
        yield _read_only("it is opened with mode=ro")
    elif (written := _written_aliases()) and app.alias not in written:
        yield Warning(
            f"The store is the database {app.alias!r}, and the routers write only to {', '.join(sorted(written))}."
            " So sends cannot commit with your data, and fail if that database is a replica.",
            hint=_NAME_THE_PRIMARY,
            id="perennial.W005",
        )


def _read_only(why: str) -> CheckMessage:
    problem = f"The store is the database {app.alias!r}, which is a read replica: {why}."
    return Error(problem, hint=_NAME_THE_PRIMARY, id="perennial.E005")


def _written_aliases() -> set[str]:
    """The databases that the routers write to. Empty if a router cannot tell outside a request."""
    try:
        return {router.db_for_write(model) for model in apps.get_models()}
    except Exception:
        return set()


def _check_driver(connection: Any) -> Iterator[CheckMessage]:
    if not importlib.util.find_spec("psycopg") or connection.Database.__name__ != "psycopg":
        yield Error(
            f"The database {app.alias!r} uses {connection.Database.__name__}, and the store needs psycopg 3.",
            hint="Run `pip install 'psycopg[binary]'`. Django prefers it to psycopg2 when both are installed.",
            id="perennial.E006",
        )


def _check_options(connection: Any) -> Iterator[CheckMessage]:
    options = connection.settings_dict["OPTIONS"]
    if what := _not_carried(connection):
        yield Warning(
            f"The store's own connections are made from the settings of {app.alias!r}, and go without {what}.",
            hint="If they cannot do without it, give a URL for the same database in STORE_URL.",
            id="perennial.W006",
        )
    if options.get("isolation_level") in (_REPEATABLE_READ, _SERIALIZABLE):
        yield Warning(
            f"The database {app.alias!r} has an isolation_level above read committed. Inside atomic(), schedule() and"
            " unschedule() then raise a serialization error if that schedule has run since the transaction began.",
            hint="Retry such transactions, or make these calls outside atomic().",
            id="perennial.W007",
        )


def _not_carried(connection: Any) -> str | None:
    """Describes any part of Django's way of connecting that the store's own connections would lack."""
    if app.settings.named_store != app.settings.app_store:
        return None
    options = connection.settings_dict["OPTIONS"]
    for method in ("get_connection_params", "get_new_connection"):
        if not (module := getattr(connection, method).__module__).startswith("django."):
            return f"what {module} does in {method}(), such as fetching a password"
    if isinstance(options.get("pool"), dict) and "connection_class" in options["pool"]:
        return "the pool's connection_class"
    if options.get("assume_role") and options.get("service") and "options" not in options:
        return "any `options` in the service file, since assume_role takes their place"
    return None
