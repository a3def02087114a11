"""The ledger of repeats that the manual allows. Each names its cause, and a cause excuses a piece of work only once."""

from collections import Counter
from typing import NamedTuple


class Excuse(NamedTuple):
    window: str  # its name in the manual's table, "Where they stop"
    work: str  # a slot, a message, a key or a tracked run, with its job
    cause: str  # a fault's `cause`, or the death of a process


class Excuses:
    def __init__(self):
        self.granted = []
        self._spent = set()

    def grant(self, window, work, causes):
        """Spends the first of the causes that has not yet excused this work. Returns False if none is left."""
        for cause in causes:
            if (work, cause) not in self._spent:
                self._spent.add((work, cause))
                self.granted.append(Excuse(window, work, cause))
                return True
        return False

    def grant_any(self, work, causes_by_window):
        """Like `grant`, in the first of several windows that has a cause left."""
        return any(self.grant(window, work, causes) for window, causes in causes_by_window.items())

    def by_window(self):
        return Counter(excuse.window for excuse in self.granted)
