"""Declares what routes need, and remembers it until the broker shows that something has been deleted."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from actors.broker.rpc import Rpc
from actors.broker.topology import Binding, Declaration, Exchange, Queue, Route

_TIME_TO_MAKE = 1.0  # how long a quorum queue may still be in the making, after the broker has said that it exists


class Declarations:
    """What one connection has declared. Threads share it with no lock, since declaring a thing twice is harmless."""

    def __init__(self, rpc: Rpc) -> None:
        self._rpc = rpc
        self._known: set[Route | Declaration] = set()
        self._bound_exchanges: set[str] = set()
        self._found_empty: dict[str, float] = {}

    def cover(self, route: Route) -> bool:
        return route in self._known

    def declare(self, route: Route, timeout: float) -> None:
        """Raises pika's errors. `timeout` is for each answer."""
        known = self._known  # if all is forgotten meanwhile, so is what this call adds
        for need in route.needs:
            if need in known:
                continue
            try:
                answer = self._rpc.call(need, partial(_request, need), timeout)
            except Exception as error:
                if getattr(error, "reply_code", None) == 404:  # one end of a binding has gone
                    self.forget()
                raise
            if isinstance(need, Binding):
                self._bound_exchanges.add(need.exchange)
            elif isinstance(need, Queue) and not answer.method.message_count:
                self._found_empty[need.name] = time.monotonic()
            known.add(need)
        known.add(route)

    def forget(self) -> None:
        self._known = set()

    def returned(self, exchange: str) -> None:
        """Where we bound no queue, as on the feed, a return means only that nobody is listening."""
        if exchange in self._bound_exchanges:
            self.forget()

    def may_be_unfinished(self, queue: str, at: float) -> bool:
        """Whether another client may still have been making the queue then. Such a queue can refuse a message."""
        return queue in self._found_empty and at < self._found_empty[queue] + _TIME_TO_MAKE


def _request(need: Declaration, channel: Any, done: Callable[[object], None]) -> None:
    match need:
        case Exchange(name, kind, arguments):
            channel.exchange_declare(name, kind, durable=True, arguments=dict(arguments), callback=done)
        case Queue(name, arguments):
            channel.queue_declare(name, durable=True, arguments=dict(arguments), callback=done)
        case Binding(queue, exchange, key):
            channel.queue_bind(queue, exchange, key, callback=done)
