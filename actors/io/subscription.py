"""Consuming one queue, on a channel of a link."""

import contextlib
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from actors.io.link_failures import describe, unanswering
from actors.rules.messages import Message
from actors.rules.topology import Route

if TYPE_CHECKING:
    from actors.io.link import Link

Deliver = Callable[[Message, int, bool, str], None]  # the message, its tag, whether it is redelivered, its routing key

PATIENCE = 10.0


class Subscription:
    """A queue's consumers on a channel of their own, so that closing it hands back all that they hold."""

    def __init__(self, link: "Link", channel: Any, queue: str, deliver: Deliver) -> None:
        self.link, self._channel, self._queue, self._deliver = link, channel, queue, deliver
        self._consumers: list[tuple[str, int]] = []
        link._watch(channel)
        _keep_deep_messages(channel._channel)
        channel.add_on_cancel_callback(lambda _: link.fail(f"{queue} has gone"))
        channel.add_on_return_callback(lambda *_: link.fail(f"{queue} has gone"))

    @property
    def prefetch(self) -> int:
        return sum(prefetch for _, prefetch in self._consumers)

    def widen(self, prefetch: int) -> None:
        """A quorum queue fixes a consumer's prefetch for good, so more prefetch is one more consumer."""
        with self.link._translated():
            more = prefetch - self.prefetch
            self._channel.basic_qos(prefetch_count=more)
            try:
                self._consumers.append((consume(self._channel, self._queue, self._receive), more))
            except TimeoutError:
                raise ConnectionError(unanswering(self._queue)) from None

    def narrow(self, prefetch: int) -> None:
        """What has been delivered can still be acknowledged."""
        with self.link._translated():
            while self.prefetch > prefetch and not self.link.blocked:
                self._channel.basic_cancel(self._consumers.pop()[0])

    def _receive(self, _: object, method: Any, properties: Any, body: bytes) -> None:
        try:
            self._deliver(message_of(properties, body), method.delivery_tag, method.redelivered, method.routing_key)
        except Exception as error:  # pika would report only a lost connection
            self.link.fail(describe(error))

    def cast(self, route: Route, message: Message) -> None:
        """Publishes to this queue with no confirm, on the channel that learns from deliveries where its leader is."""
        if not self.link.blocked:
            self.link._soon(self._channel, [(route, message)])

    def ack(self, tag: int, multiple: bool = False) -> None:
        with contextlib.suppress(Exception):  # on a closed link, the broker has taken the message back
            self._channel.basic_ack(tag, multiple)

    def close(self) -> None:
        self._channel.abort(timeout=0)

    def sync(self) -> None:
        """Returns once the broker's end of the channel has seen our acknowledgements."""
        with self.link._translated():
            self._channel.basic_qos(prefetch_count=1)

    def hang_up(self) -> None:
        """Drops the link. A polite close cancels first, so the next reader would start while we still hold messages."""
        with contextlib.suppress(Exception):
            self.link._socket.shutdown(socket.SHUT_RDWR)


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
