"""Lets one process at a time read a spare line's table, or the outbox. Another takes over if that one goes silent."""

import math
from collections.abc import Callable

from actors.store import tables
from actors.store.database import Database

TERM = 10.0  # how long a process stays the reader without asking again
_ASK_EVERY, _STANDBY_ASKS_EVERY = 2.5, 1.0


class Reader:
    """Competes, for one process, to be the only reader for a job."""

    def __init__(self, db: Database, job: str, owner: str, uptime: Callable[[], float]) -> None:
        self._db = db
        self._values = {"job": job, "owner": owner}
        self._uptime = uptime
        self.is_reading = False  # as of the last time that we asked
        self.due = -math.inf  # the uptime at which to call `keep` again

    def keep(self) -> None:
        """Tries to become the reader, or renews that role. It does nothing before the time `due`."""
        if self._uptime() >= self.due:
            self.is_reading = bool(self._db.execute(tables.readers.TAKE, seconds=TERM, **self._values))
            self.due = self._uptime() + (_ASK_EVERY if self.is_reading else _STANDBY_ASKS_EVERY)

    def give_up(self) -> None:
        if self.is_reading:
            self._db.execute(tables.readers.GIVE_UP, **self._values)
        self.is_reading = False
        self.due = -math.inf
