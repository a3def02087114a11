"""How the supervisor's other threads hand messages, log entries and functions to the main loop."""

import math
from collections import deque
from collections.abc import Callable, Iterator

from actors.linux import uptime
from actors.protocol.actor_messages import JobState
from actors.protocol.pipe import Wakeup
from supervisor.fleet.connection import Heard

Item = Heard | Callable[[], None]

_BATCHING = 0.05


class Inbox:
    """A queue of items for the main loop.

    Posting an item wakes the loop. The exception is a steady stream of `JobState`s, which the loop reads in batches.
    """

    def __init__(self, wakeup: Wakeup) -> None:
        self.next_batch = math.inf  # the uptime by which `take_all` must be called again
        self._wakeup = wakeup
        self._items = deque[Item]()

    def post(self, item: Item) -> None:
        """Any thread may call this."""
        self._items.append(item)
        joins_a_batch = isinstance(item, JobState) and self.next_batch < math.inf
        if not joins_a_batch:
            self._wakeup.wake()

    def take_all(self) -> Iterator[Item]:
        self.next_batch = math.inf
        while self._items:
            item = self._items.popleft()
            if isinstance(item, JobState):
                self.next_batch = uptime() + _BATCHING
            yield item
