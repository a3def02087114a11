"""Consuming one queue, on a channel of its own."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from actors.broker.channels import message_of, publish
from actors.broker.confirms import Confirm
from actors.broker.declarations import Declarations
from actors.broker.failures import BLOCKED, as_ours, cancelled, describe, unanswering
from actors.broker.pika_private import ConsumerChannel
from actors.broker.rpc import SHORT_WAIT, Rpc
from actors.errors import BrokerUnavailable
from actors.messages.envelope import Message
from actors.messages.topology import QUIET, Route, lock_of
from actors.settings.addresses import Address

Deliver = Callable[[Message, int, bool, str], None]  # the message, its tag, whether it is redelivered, its routing key

PATIENCE = 5  # seconds, for each answer of the broker
_LOCKED = 405


class Carrier(Protocol):
    """The members of `Connection` that a subscription and its user need. They are documented in that class."""

    address: Address
    has_other_nodes: bool
    served: dict[str, float]
    declarations: Declarations
    rpc: Rpc

    @property
    def problem(self) -> str | None: ...
    @property
    def blocked(self) -> bool: ...
    @property
    def is_open(self) -> bool: ...
    @property
    def may_publish(self) -> bool: ...
    def schedule(self, function: Callable[[], None], /) -> None: ...
    def call_later(self, delay: float, function: Callable[[], None], /) -> None: ...
    def open_channel(self, on_open: Callable[[Any], None], /) -> ConsumerChannel: ...
    def fail(self, problem: str, /) -> None: ...
    def cut(self) -> None: ...
    def abandon(self) -> None: ...
    def prove_service(self, route: Route) -> None: ...
    def publish_soon(self, route: Route, message: Message, confirm: Confirm) -> None: ...


class Subscription:
    """A queue's consumers on a channel of their own, so that closing it returns all their unacked messages.

    Only `sync` waits for the broker, so a queue that does not answer holds up no other. All requests must come from one
    thread. They go out in order once the queue is declared. If one goes wrong, the subscription ends, and `problem`
    says why.
    """

    def __init__(self, connection: Carrier, route: Route, on_change: Callable[[], None] | None) -> None:
        """`on_change` is called when all requests have been answered, or at a problem, on any thread.

        If `on_change` is None, a problem fails the whole connection.
        """
        self.connection = connection
        self.queue = route.queue
        self._on_change = on_change
        self.problem: str | None = None
        self.is_locked_out = False  # the subscription ended because another connection has the queue's lock
        self._changed = threading.Event()
        self._names = (f"perennial-{number}" for number in itertools.count(1))
        self._asked = 1  # the first request is for the channel
        self._answered = 0
        # The rest belongs to pika's I/O thread.
        self._channel: Any = None
        self._early: list[Callable[[], None]] | None = []  # what was asked for before the channel opened
        self._may_have_lock = False
        self._closed = False
        self._watching = False
        self._silent_for = 0  # seconds for which an answer has been awaited
        with contextlib.suppress(BrokerUnavailable):  # the connection's `problem` says so
            connection.schedule(lambda: self._declare(route))

    @property
    def is_served(self) -> bool:
        """Whether the broker has answered all its requests. A quorum queue can do so only while it has a leader."""
        return self._answered == self._asked and not self.problem

    def consume(self, prefetch: int, deliver: Deliver, priority: int = 0) -> str:
        """Adds a consumer, and gives its name."""
        name = next(self._names)
        served = self.connection.served
        queue = self.queue

        def receive(_: object, method: Any, properties: Any, body: bytes) -> None:
            served[queue] = time.monotonic()
            key = method.routing_key
            if not isinstance(key, str):  # pika leaves one that is not UTF-8 as bytes
                key = key.decode(errors="replace")
            try:
                deliver(message_of(properties, body), method.delivery_tag, method.redelivered, key)
            except Exception as error:  # pika would report only a lost connection
                self.connection.fail(describe(error))

        def accepted(_: object) -> None:
            served[queue] = time.monotonic()
            self._note_answer()

        def request() -> None:
            self._channel.basic_qos(prefetch_count=prefetch)
            arguments = {"x-priority": priority} if priority else None
            self._channel.basic_consume(queue, receive, consumer_tag=name, arguments=arguments, callback=accepted)

        self._ask(request)
        return name

    def cancel(self, consumer: str) -> None:
        """Cancels a consumer. What it has delivered can still be acknowledged."""
        self._ask(lambda: self._channel.basic_cancel(consumer, self._note_answer))

    def count(self, tell: Callable[[int, int], None]) -> None:
        """Calls `tell` with how many messages wait in the queue, and how many consumers it has."""

        def answered(frame: Any) -> None:
            self._note_answer()
            tell(frame.method.message_count, frame.method.consumer_count)

        self._ask(lambda: self._channel.queue_declare(self.queue, passive=True, callback=answered))

    def lock(self) -> None:
        """Takes the queue's lock, an exclusive queue. If it is taken, the subscription ends with `is_locked_out`."""

        def request() -> None:
            self._may_have_lock = True
            arguments = {"x-queue-type": "classic"}
            self._channel.queue_declare(
                lock_of(self.queue), exclusive=True, arguments=arguments, callback=self._note_answer
            )

        self._ask(request)

    def unlock(self) -> None:
        def unlocked(_: object) -> None:
            self._may_have_lock = False
            self._note_answer()

        self._ask(lambda: self._channel.queue_delete(lock_of(self.queue), callback=unlocked))

    def cast(self, route: Route, message: Message) -> None:
        """Publishes to this queue with no confirm. It uses the consuming channel, which knows the queue's leader."""
        if self.connection.may_publish:
            self._soon(lambda: publish(self._channel, [(route, message)]))

    def ack(self, *tags: int, through: int = 0) -> None:
        """Acks each of `tags`. If `through` is given, it also acks that tag and all before it."""

        def send() -> None:
            if through:
                self._channel.basic_ack(through, multiple=True)
            for tag in tags:
                self._channel.basic_ack(tag)

        self._soon(send)

    def give_back(self, tags: list[int]) -> None:
        """Returns messages to the head of the queue."""

        def send() -> None:
            for tag in tags:
                self._channel.basic_nack(tag)

        self._soon(send)

    def reject(self, tag: int) -> None:
        """Requeues a message by `basic.reject`. Unlike a nack, that counts towards RabbitMQ 4.3's `delivery-limit`."""
        self._soon(lambda: self._channel.basic_reject(tag, requeue=True))

    def sync(self) -> None:
        """Returns once the broker's end of the channel has seen all our requests and acknowledgements, or raises."""
        self._ask(lambda: self._channel.basic_qos(prefetch_count=1, callback=self._note_answer))
        while not self.is_served:
            if problem := self.problem or self.connection.problem or (self.connection.blocked and BLOCKED):
                raise BrokerUnavailable(problem)
            self._changed.wait(SHORT_WAIT)
            self._changed.clear()

    def close(self) -> None:
        with contextlib.suppress(BrokerUnavailable):
            self.connection.schedule(self._close)

    def give_up(self, problem: str) -> None:
        """Ends the subscription because its queue is silent.

        If no other queue has answered lately, the node may be cut off, so the whole connection is failed too.
        """
        self.connection.declarations.forget(self.queue)
        self._end(problem)
        lately = time.monotonic() - QUIET - PATIENCE / 2
        if not any(at > lately for queue, at in self.connection.served.copy().items() if queue != self.queue):
            self.connection.fail(problem)

    def cut_connection(self) -> None:
        """Ends the whole connection at once.

        A clean close cancels our consumers first, so the next reader would start while we still hold messages.
        """
        self.connection.cut()

    def _end(self, problem: str) -> None:
        if not (self.problem or self._closed):
            self.problem = problem
            self.close()
            self._tell()

    def _tell(self) -> None:
        self._changed.set()
        if self._on_change:
            self._on_change()
        elif self.problem:
            self.connection.fail(self.problem)

    def _ask(self, request: Callable[[], None]) -> None:
        """Sends a request that the broker answers, and times the wait for that answer."""

        def send() -> None:
            request()
            self._watch()

        self._asked += 1
        self._soon(send)

    def _soon(self, action: Callable[[], None]) -> None:
        """Has pika's I/O thread perform an action once the channel is open. After a problem, the action is dropped."""

        def act() -> None:
            if self._early is not None:
                self._early.append(action)
            elif self._channel.is_open and not self.problem:
                action()

        with contextlib.suppress(BrokerUnavailable):  # the connection has ended, so the broker requeues our messages
            self.connection.schedule(act)

    # On pika's I/O thread

    def _declare(self, route: Route) -> None:
        def declared(error: Exception | None) -> None:
            if error:
                self._refused(error)
            elif not self._closed:
                self._channel = self.connection.open_channel(self._opened)
                self._channel.add_on_close_callback(lambda _, reason: self._refused(reason))

        self._watch()
        self.connection.declarations.start(route, declared)

    def _opened(self, channel: Any) -> None:
        channel.add_on_cancel_callback(lambda _: self._gone(cancelled(self.queue)))
        channel.add_on_return_callback(lambda *_: self._gone(f"{self.queue} has gone"))
        early = self._early or []
        self._early = None
        for action in early:
            action()
        self._note_answer()

    def _refused(self, error: Exception) -> None:
        code = getattr(error, "reply_code", None)
        if self._may_have_lock and code == _LOCKED:
            self.is_locked_out = True
        elif self._may_have_lock and self.connection.is_open:  # the lock outlasts the channel, so delete it
            name = lock_of(self.queue)
            self.connection.rpc.start(
                name, lambda channel, done: channel.queue_delete(name, callback=done), lambda _: None
            )
        if code == 404:
            self._gone(f"{self.queue} has gone")
        elif self.connection.is_open:  # otherwise the connection's own problem says more
            self._end(str(as_ours(error, self.connection.address)))

    def _gone(self, problem: str) -> None:
        self.connection.declarations.forget()
        self._end(problem)

    def _note_answer(self, _: object = None) -> None:
        self._silent_for = 0
        self._answered += 1
        if self.is_served:
            self._tell()

    def _watch(self) -> None:
        """Gives up the subscription if a request has no answer for `PATIENCE` seconds.

        It counts one-second ticks instead of reading the clock, so that a pause of this process counts as one tick.
        """

        def tick() -> None:
            self._watching = False
            if self._answered == self._asked or self._closed:
                return
            # While the broker creates many queues, ours may be waiting behind the others.
            is_in_line = not self._channel and time.monotonic() < self.connection.declarations.answered_at + 1
            self._silent_for = 0 if self.connection.blocked or is_in_line else self._silent_for + 1
            if self._silent_for >= PATIENCE:
                self.give_up(unanswering(self.queue))
            else:
                self._watch()

        if not self._watching:
            self._watching = True
            self.connection.call_later(1, tick)

    def _close(self) -> None:
        self._closed = True
        if self._channel is not None and not (self._channel.is_closing or self._channel.is_closed):
            self._channel.close_without_cancelling()
