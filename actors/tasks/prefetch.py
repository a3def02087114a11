"""The prefetch window: how many unacked messages a job takes from its queue.

A quorum queue cannot change a consumer's prefetch, so the window is resized by adding and cancelling AMQP consumers.
Messages that a cancelled consumer has delivered stay with us. Those still on their way are redelivered.

If our broker node dies, the unacked messages of a cancelled consumer are redelivered only once that node is back. Even
that needs the channel to have had a consumer that was not cancelled. So we cancel only when we must, and add the next
consumer first.
"""

import itertools
from collections import Counter

from msgspec import Struct

MOST = 2000  # the largest window, unless twice the job's concurrency is more
_WORK_AHEAD = 0.1  # seconds of work to prefetch for each worker
_BYTES_AHEAD = 16 * 2**20  # the window is cut to hold about this many bytes of messages
_MANY_CONSUMERS = 16  # more consumers than this are replaced by one, once we hold no message
_SHORTEST_TIME = 1e-9  # stands in for a measured time of 0, by which we could not divide
_GROWTH_PAUSE = 2.0  # how long the window may not grow after a job has turned out slow


class Consume(Struct, frozen=True):
    """Add an AMQP consumer. `consumer` is our own number for it."""

    consumer: int
    prefetch: int


class Cancel(Struct, frozen=True):
    consumer: int


def wanted(concurrency: int, runs: int, seconds: float, size: int) -> int:
    """The window's ideal size, given that the last `runs` took `seconds` and their messages had `size` bytes."""
    by_time = concurrency * (1 + _WORK_AHEAD * runs / max(seconds, _SHORTEST_TIME))
    return int(max(concurrency, min(by_time, _BYTES_AHEAD * runs / max(size, 1), max(MOST, 2 * concurrency))))


class Window:
    """Limits how many unacked messages one subscription holds.

    Messages that are set aside, because they must wait for something other than a worker, do not count (task rule 7).
    """

    def __init__(self, concurrency: int) -> None:
        self._concurrency = self._size = concurrency
        self._prefetch: dict[int, int] = {}  # by consumer
        self._numbers = itertools.count(1)
        # How many unacked messages each consumer has. Those that are set aside count in `aside`, the rest in `in_hand`.
        self.in_hand = Counter[int]()
        self.aside = Counter[int]()
        self._all_runs = 0
        self._may_grow_at = 0.0
        self._reset_sample()

    def _reset_sample(self) -> None:
        """Starts a new count of the runs from which the next size is worked out."""
        self._runs = 0
        self._seconds = 0.0
        self._bytes = 0

    def count_run(self, seconds: float, size: int) -> None:
        self._runs += 1
        self._seconds += seconds
        self._bytes += size

    def close(self, now: float) -> list[Consume | Cancel]:
        """Cancels all consumers, and shrinks the window to the job's concurrency for when it opens again."""
        self._size = self._concurrency
        self._may_grow_at = now + _GROWTH_PAUSE
        self._reset_sample()
        return self._cancel(*self._prefetch)

    def adjust(self, now: float) -> list[Consume | Cancel]:
        """Returns the consumers to add and to cancel, so that their prefetch adds up to about the window's size."""
        cancels = self._resize(now) if self._has_seen_enough() else []
        if len(self._prefetch) > _MANY_CONSUMERS and not any(self.in_hand.values()) and not any(self.aside.values()):
            cancels += self._cancel(*self._prefetch)  # a single consumer replaces them below
        # If messages that are set aside fill a consumer's prefetch, it can deliver no more. Replace it by one with a
        # larger prefetch, to get past such messages quickly.
        used_up = {each: prefetch for each, prefetch in self._prefetch.items() if self.aside[each] >= prefetch}
        cancels += self._cancel(*used_up)
        left_over = self._left_over()
        if not left_over and len(self.in_hand) > len(self._prefetch):
            # A Counter's unary plus drops its zeros, so this forgets the consumers that hold nothing.
            self.in_hand = +self.in_hand
            self.aside = +self.aside
        room = left_over + self._open_prefetch()
        if room < self._concurrency or room <= self._size / 2:
            prefetch = max(self._size - room, min(self._largest_replacement(), 2 * sum(used_up.values())))
            return [self._consume(prefetch), *cancels]
        return [self._consume(1), *cancels] if cancels and not self._prefetch else cancels

    @property
    def is_open(self) -> bool:
        return bool(self._prefetch)

    def has(self, consumer: int) -> bool:
        """Whether this consumer is one of ours, and has not been cancelled."""
        return consumer in self._prefetch

    def probe(self) -> list[Consume | Cancel]:
        """Adds a consumer and cancels it. The broker's answer shows that the queue still serves us (task rule 9)."""
        consume = self._consume(1)
        return [consume, *self._cancel(consume.consumer)]

    def _largest_replacement(self) -> int:
        """The most prefetch for a consumer that replaces used-up ones: as many messages as are set aside.

        So a slow job with one message set aside takes only one more.
        """
        return min(MOST, self.aside.total())

    def _has_seen_enough(self) -> bool:
        """Whether we have timed enough runs to resize. One slow run must not make a quick job look slow."""
        if self._runs < 3 * self._concurrency:
            return False
        return (
            self._runs >= self._size
            or self._seconds >= 2 * _WORK_AHEAD * self._concurrency
            or self._bytes >= _BYTES_AHEAD
        )

    def _resize(self, now: float) -> list[Consume | Cancel]:
        # The size is capped at four times the runs so far, so that an actor which keeps dying causes few redeliveries.
        self._all_runs += self._runs
        size = min(wanted(self._concurrency, self._runs, self._seconds, self._bytes), 4 * self._all_runs)
        self._reset_sample()
        if size * 8 <= self._size:
            return self.close(now)
        if size >= 2 * self._size and now >= self._may_grow_at:
            self._size = size
        return []

    def _left_over(self) -> int:
        """How many messages we still hold from cancelled consumers, apart from those that are set aside."""
        return sum(count for consumer, count in self.in_hand.items() if consumer not in self._prefetch)

    def _open_prefetch(self) -> int:
        """How many messages the present consumers let us hold, apart from those that are set aside."""
        return sum(prefetch - self.aside[consumer] for consumer, prefetch in self._prefetch.items())

    def _consume(self, prefetch: int) -> Consume:
        consumer = next(self._numbers)
        self._prefetch[consumer] = prefetch
        return Consume(consumer, prefetch)

    def _cancel(self, *consumers: int) -> list[Consume | Cancel]:
        for consumer in consumers:
            del self._prefetch[consumer]
        return [Cancel(consumer) for consumer in consumers]
