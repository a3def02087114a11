"""Requests that the broker answers, such as declarations. One that fails or hangs does not affect the others.

A refusal closes a channel, and a request with no answer holds up all behind it, so each has a channel to itself.
pika's own blocking calls are not used, since an exception raised into a waiting thread can leave their locks held.
"""

import contextlib
import queue
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")
Request = Callable[[Any, Callable[[object], None]], object]  # takes a plain channel, and the callback for its answer
Schedule = Callable[[Callable[[], None]], None]  # has pika's I/O thread call a function

# Long waits are split into waits of this many seconds, since a timeout's exception reaches a thread only between them.
SHORT_WAIT = 0.05
_SHARED_FOR = 1.0  # seconds for which callers may share a request. An older one may never be answered


def take(outcomes: queue.SimpleQueue[T | Exception], keep_waiting: Callable[[], bool] = lambda: True) -> T:
    """Returns the next item that another thread puts in `outcomes`, or raises it if it is an exception."""
    while True:
        try:
            outcome = outcomes.get(timeout=SHORT_WAIT)
        except queue.Empty:
            if keep_waiting():
                continue
            raise TimeoutError from None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


class Rpc:
    """Makes requests. `call` and `wait` block, so pika's I/O thread must not use them. It runs all the rest."""

    def __init__(self, connection: Any, schedule: Schedule) -> None:
        self._connection = connection
        self.schedule = schedule
        self._under_way: dict[Hashable, tuple[float, list[Callable[[Any], None]]]] = {}
        self._idle: Any = None  # one open channel, kept for the next request

    def call(self, key: Hashable, request: Request, timeout: float) -> Any:
        """Makes a request and waits. Returns the broker's answer, or raises pika's error."""
        answers = queue.SimpleQueue[Any]()
        self.schedule(lambda: self.start(key, request, answers.put))
        return self.wait(answers, timeout)

    def wait(self, outcomes: queue.SimpleQueue[T | Exception], timeout: float) -> T:
        deadline = time.monotonic() + timeout
        return take(outcomes, lambda: time.monotonic() < deadline and not self._connection.is_closed)

    def start(self, key: Hashable, request: Request, done: Callable[[Any], None]) -> None:
        """Makes a request, and calls `done` with the answer or pika's error. Concurrent calls with one key share it."""
        if (shared := self._under_way.get(key)) and time.monotonic() < shared[0] + _SHARED_FOR:
            shared[1].append(done)
            return
        shared = self._under_way[key] = time.monotonic(), [done]

        def finish(outcome: object) -> None:
            if self._under_way.get(key) is shared:
                del self._under_way[key]
            while shared[1]:
                shared[1].pop(0)(outcome)

        def closed(_: object, reason: Exception) -> None:
            finish(reason)

        def answered(frame: object) -> None:
            channel.remove_on_close_callback(closed)
            self._put_back(channel)
            finish(frame)

        def send(_: object = None) -> None:
            try:
                request(channel, answered)
            except Exception as error:
                finish(error)

        channel = self._idle
        self._idle = None
        try:
            if channel is not None and channel.is_open:
                send()
            else:
                channel = self._connection.channel(on_open_callback=send)
            channel.add_on_close_callback(closed)
        except Exception as error:
            finish(error)

    def _put_back(self, channel: Any) -> None:
        if self._idle is None:
            self._idle = channel
        else:
            with contextlib.suppress(Exception):  # it is closing already
                channel.close()
