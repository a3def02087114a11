"""How many messages a job takes from its queue.

A quorum queue cannot change a consumer's prefetch, so the window is resized by adding and cancelling AMQP consumers.
Messages that a cancelled one has delivered stay with us. Those still on their way are redelivered.

If our node dies, the broker hands on what a cancelled consumer holds only once that node is back, and only if the
channel had a consumer that was not cancelled. So we cancel only when we must, and add the next consumer first.
"""

import itertools
from collections import Counter

from msgspec import Struct

MOST = 2000
_WORK_AHEAD = 0.1
_BYTES_AHEAD = 16 * 2**20
_MANY_CONSUMERS = 16
_CALM = 2.0  # how long the window may not grow after a job has turned out slow


class Consume(Struct, frozen=True):
    consumer: int
    prefetch: int


class Cancel(Struct, frozen=True):
    consumer: int


def wanted(concurrency: int, runs: int, seconds: float, size: int) -> int:
    """The window for a job whose last `runs` took `seconds` and `size` bytes in all."""
    by_time = concurrency * (1 + _WORK_AHEAD * runs / max(seconds, 1e-9))
    return int(max(concurrency, min(by_time, _BYTES_AHEAD * runs / max(size, 1), max(MOST, 2 * concurrency))))


class Window:
    """How many unacknowledged messages one subscription may hold. Those that are set aside do not count."""

    def __init__(self, concurrency: int) -> None:
        self._concurrency = self._size = concurrency
        self._prefetch: dict[int, int] = {}  # by consumer
        self._numbers = itertools.count(1)
        self.in_hand, self.aside = Counter[int](), Counter[int]()  # by consumer; no message is in both
        self._runs, self._seconds, self._bytes = 0, 0.0, 0  # since the size was last reviewed
        self._all_runs, self._calm_until = 0, 0.0

    def count_run(self, seconds: float, size: int) -> None:
        self._runs += 1
        self._seconds += seconds
        self._bytes += size

    def close(self, now: float) -> list[Consume | Cancel]:
        """Takes no more messages, and begins small again."""
        self._size, self._calm_until = self._concurrency, now + _CALM
        self._runs, self._seconds, self._bytes = 0, 0.0, 0
        return self._cancel(*self._prefetch)

    def adjust(self, now: float) -> list[Consume | Cancel]:
        cancels = self._resize(now) if self._has_seen_enough() else []
        if len(self._prefetch) > _MANY_CONSUMERS and not any(self.in_hand.values()) and not any(self.aside.values()):
            cancels += self._cancel(*self._prefetch)  # one consumer will do again
        # A consumer that brought only messages to set aside is replaced by a larger one, to get past them quickly.
        used_up = {each: prefetch for each, prefetch in self._prefetch.items() if self.aside[each] >= prefetch}
        cancels += self._cancel(*used_up)
        if (room := self._room()) < self._concurrency or room <= self._size / 2:
            prefetch = max(self._size - room, min(self._most_at_once(), 2 * sum(used_up.values())))
            return [self._consume(prefetch), *cancels]
        return [self._consume(1), *cancels] if cancels and not self._prefetch else cancels

    @property
    def is_open(self) -> bool:
        return bool(self._prefetch)

    def knock(self) -> list[Consume | Cancel]:
        """Adds a consumer and cancels it, only for the broker's answer."""
        consume = self._consume(1)
        return [consume, *self._cancel(consume.consumer)]

    def _most_at_once(self) -> int:
        """One message that has to wait must not make a slow job take two."""
        return min(MOST, self.aside.total())

    def _has_seen_enough(self) -> bool:
        """One run that had to wait for the GIL must not make a quick job look slow."""
        if self._runs < 3 * self._concurrency:
            return False
        return (
            self._runs >= self._size
            or self._seconds >= 2 * _WORK_AHEAD * self._concurrency
            or self._bytes >= _BYTES_AHEAD
        )

    def _resize(self, now: float) -> list[Consume | Cancel]:
        # It grows with the work done, so that an actor which keeps dying hands few messages back each time.
        self._all_runs += self._runs
        size = min(wanted(self._concurrency, self._runs, self._seconds, self._bytes), 4 * self._all_runs)
        self._runs, self._seconds, self._bytes = 0, 0.0, 0
        if size * 8 <= self._size:
            return self.close(now)
        if size >= 2 * self._size and now >= self._calm_until:
            self._size = size
        return []

    def _room(self) -> int:
        """How many messages the present consumers let us hold, apart from those that are set aside."""
        left_over = sum(count for consumer, count in self.in_hand.items() if consumer not in self._prefetch)
        if not left_over and len(self.in_hand) > len(self._prefetch):
            self.in_hand, self.aside = +self.in_hand, +self.aside  # forgets the consumers that have nothing left
        return left_over + sum(prefetch - self.aside[consumer] for consumer, prefetch in self._prefetch.items())

    def _consume(self, prefetch: int) -> Consume:
        self._prefetch[consumer := next(self._numbers)] = prefetch
        return Consume(consumer, prefetch)

    def _cancel(self, *consumers: int) -> list[Consume | Cancel]:
        for consumer in consumers:
            del self._prefetch[consumer]
        return [Cancel(consumer) for consumer in consumers]
