"""Extends Django's `flush` to delete the app's runs, schedules, keys and dead letters too.

After a flush, the database hands out the same ids again, so an old key or schedule could match a new row.
"""

# mypy: disable-error-code="import-untyped"

from typing import Any

from django.conf import settings
from django.core.management.commands import flush
from django.db import connections, transaction

from actors.client.writing import Write
from actors.django.project import app
from actors.django.under_test import is_testing
from actors.store.formats import TABLES
from actors.store.sql import Script, Statement

# The tables that `flush` keeps. They hold no work, but say which store this is, and which supervisors and jobs use it.
_KEPT = ("store", "losses", "limits", "jobs", "lines", "holders", "readers")


class Command(flush.Command):  # type: ignore[misc]
    help = f"{flush.Command.help} Also removes the runs, schedules, keys and dead letters of Perennial's app."

    def handle(self, **options: Any) -> None:
        connection = connections[options["database"]]
        if connection.alias != app.store_alias or is_testing() or _is_on_one_tenant(connection):
            super().handle(**options)
        elif options["interactive"] and not _ask_to_confirm(connection):
            self.stdout.write("Flush cancelled.")
        else:
            app.destination.store(app).prepare()
            with transaction.atomic(connection.alias):
                # Delete our rows first, since a receiver of `post_migrate` may make schedules for the empty database.
                Write(app, _delete_work, []).perform(connection, "flush")
                # Recreate the schedules that are made at start-up, since running supervisors will not do so again.
                app.framework.write_schedules_from_the_start(connection)
                super().handle(**options | {"interactive": False})


def _ask_to_confirm(connection: Any) -> bool:
    answer = input(
        f'This will IRREVERSIBLY DESTROY all data in the "{connection.settings_dict["NAME"]}" database, with the runs,'
        f" schedules, keys and dead letters of the app {app.name}.\nType 'yes' to continue, or 'no' to cancel: "
    )
    return answer == "yes"


def _is_on_one_tenant(connection: Any) -> bool:
    """Whether django-tenants is flushing a single tenant's schema, which must not delete the other tenants' work."""
    public = getattr(settings, "PUBLIC_SCHEMA_NAME", "public")
    return bool(getattr(connection, "schema_name", public) != public)


def _delete_work() -> Script[None]:
    for table in TABLES:
        if table not in _KEPT:
            _ = yield Statement(f"delete from ${table} where app = :app"), {}
