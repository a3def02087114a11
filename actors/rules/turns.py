"""The loops of a group share one lane. The one that has been due longest gets it next."""

from typing import Generic, TypeVar

L = TypeVar("L")


class Turns(Generic[L]):
    def __init__(self) -> None:
        self._holder: L | None = None
        self._waiting: dict[L, float] = {}
        self._next: L | None = None

    def is_free_for(self, loop: L) -> bool:
        return self._holder in (None, loop) and self._next in (None, loop)

    def update(self, loop: L, holds: bool, ready: float | None) -> L | None:
        """Gives the loop whose turn has just come."""
        self._waiting.pop(loop, None)
        if ready is not None:
            self._waiting[loop] = ready
        if holds:
            self._holder, self._next = loop, None
        elif loop in (self._holder, self._next):
            self._holder, self._next = None, min(self._waiting, key=self._waiting.__getitem__, default=None)
            return self._next
        return None
