"""The store: a database whose tables are made, or brought up to date, as we connect."""

from actors.store.database import Database
from actors.store.migrations import migrate, version_of


class Store(Database):
    def on_connect(self) -> None:
        migrate(self)

    def identity(self) -> str:
        """The same for every host that reaches this store, by whatever name."""
        return self.play(version_of(self.dialect, self.location))[1]
