"""Matches the broker's confirms and returns to the publishes of one channel, which numbers them 1, 2, 3."""

from collections.abc import Callable
from typing import Literal

from actors.rules.topology import Route

Receipt = Literal["confirmed", "returned", "lost"]
Confirm = Callable[[Receipt], None]


class Confirms:
    def __init__(self) -> None:
        self._published = 0
        self._open: dict[int, tuple[Route, Confirm]] = {}
        self._returned: set[int] = set()
        self._oldest: tuple[int, float] = (0, 0)

    def published(self, route: Route, confirm: Confirm) -> None:
        self._published += 1
        self._open[self._published] = route, confirm

    def returned(self, exchange: str, key: str) -> None:
        """A return does not say which publish it answers, so all that are under way on its route count as returned."""
        self._returned.update(
            n for n, (route, _) in self._open.items() if (route.exchange, route.key) == (exchange, key)
        )

    def answered(self, tag: int, multiple: bool, receipt: Receipt) -> list[tuple[Confirm, Receipt]]:
        settled = list[tuple[Confirm, Receipt]]()
        for number in range(next(iter(self._open), tag) if multiple else tag, tag + 1):
            if entry := self._open.pop(number, None):
                settled.append((entry[1], "returned" if number in self._returned else receipt))
                self._returned.discard(number)
        return settled

    def abandon(self) -> list[tuple[Confirm, Receipt]]:
        return self.answered(self._published, True, "lost")

    def stuck(self, now: float, patience: float, *, excused: bool) -> Route | None:
        """The route of a publish that has been the oldest at every call for longer than `patience`."""
        oldest = 0 if excused else next(iter(self._open), 0)
        if oldest != self._oldest[0]:
            self._oldest = oldest, now
        return self._open[oldest][0] if oldest and now > self._oldest[1] + patience else None

    def __len__(self) -> int:
        return len(self._open)
