"""Consuming one queue, on a channel of its own."""

import contextlib
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from actors.broker.failures import describe, unanswering
from actors.broker.frames import Deliver
from actors.broker.messages import Message
from actors.broker.topology import Route

if TYPE_CHECKING:
    from actors.broker.connection import Connection


PATIENCE = 10.0


class Subscription:
    """A queue's consumers on a channel of their own, so that closing it hands back all that they hold."""

    def __init__(self, connection: "Connection", channel: Any, queue: str) -> None:
        self.connection, self._channel, self._queue = connection, channel, queue
        self._consumers: set[str] = set()
        connection._watch(channel)
        _keep_deep_messages(channel._channel)
        channel.add_on_cancel_callback(lambda _: connection.fail(f"{queue} has gone"))
        channel.add_on_return_callback(lambda *_: connection.fail(f"{queue} has gone"))

    def consume(self, prefetch: int, deliver: Deliver) -> str:
        """Adds a consumer, and gives its name."""

        def guarded(message: Message, tag: int, redelivered: bool, key: str) -> None:
            try:
                deliver(message, tag, redelivered, key)
            except Exception as error:  # pika would report only a lost connection
                self.connection.fail(describe(error))

        def receive(_: object, method: Any, properties: Any, body: bytes) -> None:
            guarded(message_of(properties, body), method.delivery_tag, method.redelivered, method.routing_key)

        with self.connection._translated():
            self._channel.basic_qos(prefetch_count=prefetch)
            try:
                consumer = consume(self._channel, self._queue, receive)
            except TimeoutError:
                raise ConnectionError(unanswering(self._queue)) from None
        self.connection.frames.consumers[self._channel.channel_number, consumer.encode()] = guarded
        self._consumers.add(consumer)
        return consumer

    def cancel(self, consumer: str) -> None:
        """Cancels a consumer. What it has delivered can still be acknowledged."""
        self._forget(consumer)
        with self.connection._translated():
            self._channel.basic_cancel(consumer)

    def _forget(self, consumer: str) -> None:
        self._consumers.remove(consumer)
        del self.connection.frames.consumers[self._channel.channel_number, consumer.encode()]

    def cast(self, route: Route, message: Message) -> None:
        """Publishes to this queue with no confirm, on the channel that learns from deliveries where its leader is."""
        if not self.connection.blocked:
            self.connection._soon(self._channel, [(route, message)])

    def ack(self, *tags: int, through: int = 0) -> None:
        """`through` stands for that tag and all before it."""
        with contextlib.suppress(Exception):  # on a closed connection, the broker has taken the messages back
            if through:
                self._channel.basic_ack(through, multiple=True)
            for tag in tags:
                self._channel.basic_ack(tag)

    def give_back(self, tags: list[int]) -> None:
        """Returns messages to the head of the queue."""
        with contextlib.suppress(Exception):
            for tag in tags:
                self._channel.basic_nack(tag)

    def close(self) -> None:
        for consumer in list(self._consumers):
            self._forget(consumer)
        self._channel.abort(timeout=0)

    def sync(self) -> None:
        """Returns once the broker's end of the channel has seen our acknowledgements."""
        with self.connection._translated():
            self._channel.basic_qos(prefetch_count=1)

    def hang_up(self) -> None:
        """Cuts the connection.

        A clean close cancels our consumers first, so the next reader would start while we still hold messages.
        """
        with contextlib.suppress(Exception):
            self.connection._socket.shutdown(socket.SHUT_RDWR)


def call(channel: Any, timeout: float, method: Any, *arguments: object, **options: object) -> Any:
    """Calls a method of a plain channel on the I/O thread, and waits for the broker's answer."""
    return channel._blocking_rpc(method.__name__, lambda done: method(*arguments, **options, callback=done), timeout)


def consume(channel: Any, queue: str, receive: Callable[..., None], *, auto_ack: bool = False) -> str:
    answer = call(channel, PATIENCE, channel._channel.basic_consume, queue, receive, auto_ack=auto_ack)
    return str(answer.method.consumer_tag)


def _keep_deep_messages(inner: Any) -> None:
    """pika throws a message away if its headers nest more than 32 deep. We take it without its properties."""
    on_deliver = inner._on_deliver

    def deliver(method: object, header: Any, body: bytes) -> None:
        header.decode_error = None
        on_deliver(method, header, body)

    inner._on_deliver = deliver


def message_of(properties: Any, body: bytes) -> Message:
    return Message(body, properties.type, properties.message_id, properties.timestamp, properties.headers)
