"""Declares what routes need, and remembers it until the broker shows that something has been deleted."""

import queue
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from actors.broker.rpc import Rpc
from actors.messages.topology import Binding, Declaration, Exchange, Queue, Route, as_version_1

_TIME_TO_MAKE = 10.0  # seconds for which a quorum queue may still be starting, after the broker has said that it exists


class Declarations:
    """What one connection has declared. Threads share it with no lock, since declaring a thing twice is harmless."""

    def __init__(self, rpc: Rpc) -> None:
        self._rpc = rpc
        self.answered_at = 0.0  # when the broker last answered any declaration
        self.outdated: set[str] = set()  # the queues that were found with the arguments of version 1
        self._known: set[Route | Declaration] = set()
        self._bound_exchanges: set[str] = set()
        self._found_empty: dict[str, float] = {}

    def is_declared(self, route: Route) -> bool:
        return route in self._known

    def assume(self, route: Route) -> None:
        """Treats a route as declared, since another connection has just used it. `forget` undoes this."""
        self._known.add(route)

    def declare(self, route: Route, timeout: float) -> None:
        """Waits until the route is declared, and raises pika's errors. `timeout` is for each answer."""
        steps = queue.SimpleQueue[Literal["answered", "done"] | Exception]()

        def start() -> None:
            self.start(route, lambda error: steps.put(error or "done"), lambda: steps.put("answered"))

        self._rpc.schedule(start)
        while self._rpc.wait(steps, timeout) != "done":
            pass

    def start(
        self, route: Route, done: Callable[[Exception | None], None], on_answer: Callable[[], None] = lambda: None
    ) -> None:
        """Declares what a route needs, without waiting, and then calls `done` with any error.

        Call it on pika's I/O thread, which also makes the callbacks.
        """
        known = self._known  # `forget` replaces the set, and so also discards what this call adds later

        def ask_next() -> None:
            if need := next((need for need in route.needs if need not in known), None):
                ask(need, need)
            else:
                known.add(route)
                done(None)

        def ask(need: Declaration, form: Declaration) -> None:
            self._rpc.start(form, partial(_request, form), partial(answered, need, form))

        def answered(need: Declaration, form: Declaration, answer: Any) -> None:
            self.answered_at = time.monotonic()
            on_answer()
            code = getattr(answer, "reply_code", None)
            if not isinstance(answer, Exception):
                self._note(need, form, answer)
                known.add(need)
                ask_next()
            elif code == 406 and isinstance(form, Queue) and (older := as_version_1(form)):
                ask(need, older)
            else:
                if code == 404:  # one end of a binding has gone
                    self.forget()
                done(answer)

        if route in known:
            done(None)
        else:
            ask_next()

    def _note(self, need: Declaration, form: Declaration, answer: Any) -> None:
        """Records an accepted declaration. `form` is `need` itself, or the same queue with version 1's arguments."""
        if isinstance(need, Binding):
            self._bound_exchanges.add(need.exchange)
        elif isinstance(need, Queue):
            if form == need:
                self.outdated.discard(need.name)
            else:
                self.outdated.add(need.name)
            if not (answer.method.message_count or answer.method.consumer_count):
                self._found_empty[need.name] = time.monotonic()

    def forget(self, queue: str | None = None) -> None:
        """Forgets every declaration, or only those that involve one queue, so that they are made again."""
        self._known = {each for each in self._known.copy() if not _involves(each, queue)} if queue else set()

    def returned(self, exchange: str) -> None:
        """Handles a returned message. If we had bound a queue to its exchange, forgets all declarations.

        Such a return means that something has been deleted. On other exchanges, such as the lifecycle feed, it means
        only that nobody is listening.
        """
        if exchange in self._bound_exchanges:
            self.forget()

    def may_be_unfinished(self, queue: str) -> bool:
        """Whether another client may still be creating the queue. Such a queue can refuse a message."""
        return queue in self._found_empty and time.monotonic() < self._found_empty[queue] + _TIME_TO_MAKE


def _involves(known: Route | Declaration, queue: str) -> bool:
    match known:
        case Route(needs=needs):
            return any(_involves(need, queue) for need in needs)
        case Queue(name) | Binding(name):
            return name == queue
    return False


def _request(need: Declaration, channel: Any, done: Callable[[object], None]) -> None:
    match need:
        case Exchange(name, kind, arguments, auto_delete):
            channel.exchange_declare(
                name, kind, durable=True, auto_delete=auto_delete, arguments=dict(arguments), callback=done
            )
        case Queue(name, arguments):
            channel.queue_declare(name, durable=True, arguments=dict(arguments), callback=done)
        case Binding(queue, exchange, key):
            channel.queue_bind(queue, exchange, key, callback=done)
