"""The project's one app, made from the `PERENNIAL` setting."""

# mypy: disable-error-code="import-untyped"

from collections.abc import Mapping

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections

from actors.app import App
from actors.django.connections import looked_after
from actors.django.destination import UnlessTesting
from actors.django.location import store_of
from actors.django.transactions import Transactions
from actors.errors import UsageError, did_you_mean

_KEYS = ("NAME", "BROKER", "DATABASE", "DEFAULTS", "MODULES")


class ProjectApp(App):
    framework: Transactions

    def __init__(self, setting: object) -> None:
        given = (
            {str(key).strip().upper(): value for key, value in setting.items()} if isinstance(setting, Mapping) else {}
        )
        for key in given.keys() - _KEYS:
            raise UsageError(f"The setting PERENNIAL has no key {key!r:.60}. {did_you_mean(key, _KEYS)}")
        if "NAME" not in given:
            raise UsageError('Name the app in your settings, as in PERENNIAL = {"NAME": "shop"}.')
        alias = given.get("DATABASE", DEFAULT_DB_ALIAS)
        if alias is not None and alias not in list(connections):
            hint = did_you_mean(str(alias), list(connections))
            raise UsageError(f'PERENNIAL["DATABASE"] is {alias!r:.60}, which is not in DATABASES. {hint}')
        modules = given.get("MODULES", ())
        self.modules = modules.replace(",", " ").split() if isinstance(modules, str) else modules
        if not isinstance(self.modules, list | tuple) or not all(isinstance(each, str) for each in self.modules):
            raise UsageError('PERENNIAL["MODULES"] must be a list of names, such as ["shop.emails"].')
        store = None if alias is None else store_of(connections[alias])
        if store and hasattr(connections[alias], "transaction_modes"):
            # Beside a second writer, a SQLite transaction that reads and then writes would fail at once, not wait.
            connections[alias].settings_dict["OPTIONS"].setdefault("transaction_mode", "IMMEDIATE")
        super().__init__(given["NAME"], broker=given.get("BROKER"), store=store, defaults=given.get("DEFAULTS"))
        self.destination = UnlessTesting(self.settings)
        self.framework = Transactions(alias if store else None)
        self.around(looked_after)


app = ProjectApp(getattr(settings, "PERENNIAL", None))
