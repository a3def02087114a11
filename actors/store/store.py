"""The store: a database whose tables are made, or brought up to date, as we connect."""

from actors.errors import StoreUnavailable
from actors.store import copies, losses
from actors.store.database import Database
from actors.store.identity import lost_stores
from actors.store.migrations import migrate, version_of


class Store(Database):
    def on_connect(self) -> None:
        migrate(self)

    def identity(self) -> str:
        """The store's id, which is the same for every host that reaches it, by whatever name."""
        return self.play(version_of(self.dialect, self.location))[1]


class GuardedStore(Store):
    """The store as actors and supervisors open it. It refuses to use a copy, and records the loss of a store.

    Senders use a plain `Store`, so that their sends are still accepted while a moved store waits for its operator.
    """

    _last_id = ""

    def on_connect(self) -> None:
        super().on_connect()
        self.verify()

    def verify(self) -> str:
        """Raises if the store is a copy, records a loss if it has replaced another store, and returns its id.

        Call this regularly, since a pooler can redirect an open connection to another store.
        """
        remembered = losses.remembered(self.app, self.location)
        found = copies.standing(self)
        if found.is_copy:
            self.close()  # so that every other statement is refused too
            raise StoreUnavailable(copies.refusal(self.location))
        losses.record(self, lost_stores([self._last_id, remembered], found.id))
        if found.id != remembered:
            losses.remember(self.app, self.location, found.id)
        self._last_id = found.id
        return found.id
