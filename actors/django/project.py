"""The project's one app, made from the `PERENNIAL` setting."""

# mypy: disable-error-code="import-untyped"

from collections.abc import Mapping

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections

from actors.app import App
from actors.django.connections import managed_connections
from actors.django.destination import UnlessTesting
from actors.django.location import store_of
from actors.django.transactions import Transactions
from actors.django.under_test import management_command
from actors.errors import UsageError, did_you_mean

_KEYS = ("NAME", "BROKER", "DATABASE", "DEFAULTS", "SCOPE", "MODULES", "EXCLUDE", "CELERY")


class ProjectApp(App):
    framework: Transactions

    def __init__(self, setting: object) -> None:
        given = (
            {str(key).strip().upper(): value for key, value in setting.items()} if isinstance(setting, Mapping) else {}
        )
        self.unknown_keys = [
            f"The setting PERENNIAL has no key {key!r:.60}. {did_you_mean(key, _KEYS)}"
            for key in sorted(given.keys() - _KEYS)
        ]
        # Only the `check` command may go on, to list all the unknown keys. Any other process fails here, since a web
        # server runs no checks.
        if self.unknown_keys and (management_command() != "check" or "NAME" not in given):
            raise UsageError(self.unknown_keys[0])
        if "NAME" not in given:
            raise UsageError('Name the app in your settings, as in PERENNIAL = {"NAME": "shop"}.')
        alias = given.get("DATABASE", DEFAULT_DB_ALIAS)
        if alias is not None and alias not in list(connections):
            hint = did_you_mean(str(alias), list(connections))
            raise UsageError(f'PERENNIAL["DATABASE"] is {alias!r:.60}, which is not in DATABASES. {hint}')
        self.modules = _names(given, "MODULES")
        self.excluded = _names(given, "EXCLUDE")
        self.celery_setting = given.get("CELERY")
        store = None if alias is None else store_of(connections[alias])
        if store and hasattr(connections[alias], "transaction_modes"):
            # Have Django's SQLite transactions take the write lock at their start. Otherwise one that reads and then
            # writes fails at once, without waiting, if Perennial is writing at that moment.
            connections[alias].settings_dict["OPTIONS"].setdefault("transaction_mode", "IMMEDIATE")
        super().__init__(
            given["NAME"],
            broker=given.get("BROKER"),
            store=store,
            defaults=given.get("DEFAULTS"),
            scope=given.get("SCOPE"),
        )
        self.alias: str | None = alias
        # None if there is no alias, or that database cannot be a store.
        self.store_alias = self.alias if store else None
        is_sqlite = store and connections[alias].vendor == "sqlite"
        self.destination = UnlessTesting(self.settings, alias if is_sqlite else None)
        self.framework = Transactions(self, self.store_alias)
        self.around(managed_connections)


def _names(given: Mapping[str, object], key: str) -> list[str]:
    value = given.get(key, ())
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(each, str) for each in names):
        raise UsageError(f'PERENNIAL["{key}"] must be a list of names, such as ["shop.tasks"].')
    return list(names)


app = ProjectApp(getattr(settings, "PERENNIAL", None))
