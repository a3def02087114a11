"""Matches the broker's confirms and returns to the publishes of one channel, which numbers them 1, 2, 3."""

from collections.abc import Callable
from typing import Literal

from actors.messages.topology import Route

# "returned": no queue was bound to take the message.
# "refused": a queue nacked it, though other queues may have taken it.
# "lost": no answer will come, so the message may or may not have arrived.
Receipt = Literal["confirmed", "returned", "refused", "lost"]
Confirm = Callable[[Receipt], None]


class Confirms:
    def __init__(self) -> None:
        self._published = 0
        self._open: dict[int, tuple[Route, str | None, Confirm]] = {}  # the unconfirmed publishes, by number
        # The messages that the broker has returned as unroutable, oldest first, by (exchange, routing key, message id).
        # Each value is the number of our latest publish when the message came back. Later publishes are not affected.
        self._returns: dict[tuple[str, str, str | None], int] = {}
        # The number of the oldest unconfirmed publish (0 for none), and since when it has been the oldest.
        self._oldest: tuple[int, float] = (0, 0)

    def published(self, route: Route, id: str | None, confirm: Confirm) -> None:
        self._published += 1
        self._open[self._published] = route, id, confirm

    def returned(self, exchange: str, key: str, id: str | None) -> None:
        """Notes a returned message.

        A return has no publish number, so it applies to every unconfirmed publish with the same route and message id.
        """
        self._returns.pop((exchange, key, id), None)
        self._returns[exchange, key, id] = self._published

    def answered(self, tag: int, multiple: bool, receipt: Receipt) -> list[tuple[Confirm, Receipt]]:
        """Closes the publishes that an ack or nack covers. Returns each one's callback, and the receipt to give it."""
        answered = list[tuple[Confirm, Receipt]]()
        returns = self._returns
        for number in range(next(iter(self._open), tag) if multiple else tag, tag + 1):
            if entry := self._open.pop(number, None):
                route, id, confirm = entry
                came_back = returns and number <= returns.get((route.exchange, route.key, id), 0)
                answered.append((confirm, "returned" if came_back else receipt))
        while returns and returns[first := next(iter(returns))] < next(iter(self._open), self._published + 1):
            del returns[first]  # every publish that this return could be about has been answered
        return answered

    def abandon(self) -> list[tuple[Confirm, Receipt]]:
        return self.answered(self._published, True, "lost")

    def watch_oldest(self, now: float, patience: float, *, excused: bool) -> Route | None:
        """Returns the route of the oldest unconfirmed publish, once it has been the oldest for `patience` seconds.

        A call with `excused` restarts that time.
        """
        oldest = 0 if excused else next(iter(self._open), 0)
        if oldest != self._oldest[0]:
            self._oldest = oldest, now
        return self._open[oldest][0] if oldest and now > self._oldest[1] + patience else None

    def __len__(self) -> int:
        return len(self._open)
