"""One connection to the broker. This is the only file that imports pika.

Publishes, confirms and deliveries are handled on pika's I/O thread, through the plain channel inside its thread-safe
one, which would add a thread and a hand-over to each. So no callback given to a link may wait for anything.
"""

import contextlib
import itertools
import logging
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pika
from pika import exceptions

from actors.errors import BrokerRefused, BrokerUnavailable
from actors.io.link_failures import BLOCKED, as_ours, describe, unanswering
from actors.io.subscription import PATIENCE, Deliver, Subscription, call, consume, message_of
from actors.rules.addresses import Address
from actors.rules.confirms import Confirm, Confirms, Receipt
from actors.rules.messages import Message, new_id
from actors.rules.topology import Binding, Declaration, Exchange, Queue, Route

Outgoing = tuple[Route, Message]

# pika logs a traceback for each failed connect. We report the cause ourselves, once.
if logging.getLogger("pika").level == logging.NOTSET:
    logging.getLogger("pika").setLevel(logging.CRITICAL)


class Link:
    """Once anything goes wrong, `problem` says what, and the link is to be replaced. No publish ever blocks."""

    def __init__(self, address: Address, name: str, timeout: float, on_change: Callable[[], None]) -> None:
        self.address, self.blocked = address, False
        self._on_change = on_change
        self._problem: str | None = None
        self._lock, self._declaring = threading.Lock(), threading.Lock()
        self._declared: set[Declaration] = set()
        self._ready: set[Route] = set()
        self._confirms = Confirms()
        self._counting: Any = None
        self._closed_by_us = False
        refused: list[Any] = []
        try:
            with self._translated():
                self._connection = pika.Connection(
                    _parameters(address, name, timeout),
                    on_open_error_callback=lambda inner, _: refused.append(inner),
                    on_close_callback=lambda _, reason: self._closed(reason),
                    timeout=timeout + 0.2,
                    work_queue_maxsize=0,  # a full queue would stop the heartbeat
                )
        finally:
            for inner in refused:
                _close_poller(inner)
        try:
            with self._translated():
                self._connection.add_on_connection_blocked_callback(lambda *_: self._block(True))
                self._connection.add_on_connection_unblocked_callback(lambda *_: self._block(False))
                self._plain, self._confirming = self._connection.channel(timeout), self._connection.channel(timeout)
                inner = self._confirming._channel
                self._connection.add_callback_threadsafe(lambda: inner.add_on_return_callback(self._on_return))
                call(self._confirming, timeout, inner.confirm_delivery, self._on_confirm)
                self._watch(self._plain)
                self._watch(self._confirming)
        except BrokerUnavailable:
            self.close()
            raise

    @property
    def problem(self) -> str | None:
        # The broker does not notice that a blocked connection has closed, so replacing one only piles them up.
        return None if self.blocked and self._connection.is_open else self._problem

    def check_confirms(self) -> None:
        """To be called now and then. After a cluster's node dies, publishes to one queue can be stuck for good."""
        with self._lock:
            route = self._confirms.stuck(time.monotonic(), PATIENCE, excused=self.blocked)
        if route:
            self.fail(unanswering(route.queue))

    def fail(self, problem: str) -> None:
        self._problem = self._problem or problem
        self._on_change()

    def _block(self, blocked: bool) -> None:
        self.blocked = blocked
        self._on_change()

    def _closed(self, reason: BaseException) -> None:
        self._closed_by_us |= isinstance(reason, exceptions.ConnectionClosedByClient)
        self.fail(describe(reason))
        with self._lock:
            settled = self._confirms.abandon()
        for confirm, receipt in settled:
            confirm(receipt)

    def _watch(self, channel: Any) -> None:
        """pika has no public way to hear why the broker closed a channel, and only that names `consumer_timeout`."""

        def closed(_: object, reason: BaseException) -> None:
            if isinstance(reason, exceptions.ChannelClosedByBroker):
                self.fail(describe(reason))

        def register() -> None:
            if channel.is_open:
                channel._channel.add_on_close_callback(closed)
            else:
                self.fail("the broker closed a channel")

        self._connection.add_callback_threadsafe(register)

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except BrokerUnavailable:
            raise
        except Exception as error:  # pika's failures share no base class
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> BrokerUnavailable:
        self.fail(BLOCKED if self.blocked else describe(error))
        return BrokerUnavailable(BLOCKED) if self.blocked else as_ours(error, self.address)

    def prepare(self, route: Route, timeout: float = PATIENCE) -> None:
        """Declares what a route needs, once for each link."""
        if route in self._ready:
            return
        if self.blocked or not self._declaring.acquire(timeout=timeout):
            raise BrokerUnavailable(BLOCKED if self.blocked else f"the broker at {self.address} does not answer")
        try:
            with self._translated():
                for need in route.needs:
                    if need not in self._declared:
                        self._declare(need, timeout)
                        self._declared.add(need)
            self._ready.add(route)
        finally:
            self._declaring.release()

    def _declare(self, need: Declaration, timeout: float) -> None:
        match need:
            case Exchange(name, kind, arguments):
                self._plain.exchange_declare(name, kind, durable=True, arguments=dict(arguments), timeout=timeout)
            case Queue(name, arguments):
                self._plain.queue_declare(name, durable=True, arguments=dict(arguments), timeout=timeout)
            case Binding(queue, exchange, key):
                self._plain.queue_bind(queue, exchange, key, timeout=timeout)

    def cast(self, route: Route, message: Message) -> None:
        """Publishes with no confirm."""
        self.prepare(route)
        if not self.blocked:
            self._soon(self._plain, [(route, message)])

    def publish(self, batch: Sequence[Outgoing], confirm: Confirm, timeout: float = PATIENCE) -> None:
        """Publishes, and calls `confirm` for each message. `timeout` is for what has to be declared first."""
        prepared = None
        for route, _ in batch:
            if route is not prepared:
                self.prepare(prepared := route, timeout)
        with self._lock:
            self._soon(self._confirming, batch)
            for route, _ in batch:
                self._confirms.published(route, confirm)

    def publish_or_fail(self, batch: Sequence[Outgoing], then: Callable[[], object] = lambda: None) -> None:
        """Calls `then` once all are confirmed. Otherwise the link fails, so that the broker delivers the work again."""
        confirmed = itertools.count(1)

        def confirm(receipt: Receipt) -> None:
            if receipt != "confirmed":
                self.fail(f"the broker did not take a message for {batch[0][0].key} through {batch[0][0].exchange}")
            elif next(confirmed) == len(batch):
                then()

        try:
            self.publish(batch, confirm)
        except BrokerUnavailable as error:
            self.fail(str(error))

    def _soon(self, channel: Any, batch: Sequence[Outgoing]) -> None:
        def publish() -> None:
            send = channel._channel.basic_publish
            try:
                for route, message in batch:
                    send(route.exchange, route.key, message.body, _properties(route, message), route.mandatory)
            except Exception as error:
                self.fail(describe(error))

        try:
            self._connection.add_callback_threadsafe(publish)
        except Exception as error:
            raise self._failure(error) from None

    @property
    def unconfirmed(self) -> int:
        return len(self._confirms)

    def _on_return(self, _: object, method: Any, *__: object) -> None:
        with self._lock:
            self._confirms.returned(method.exchange, method.routing_key)

    def _on_confirm(self, frame: Any) -> None:
        method = frame.method
        receipt: Receipt = "confirmed" if isinstance(method, pika.spec.Basic.Ack) else "lost"
        with self._lock:
            settled = self._confirms.answered(method.delivery_tag, method.multiple, receipt)
        for confirm, result in settled:
            confirm(result)

    def subscribe(self, route: Route, prefetch: int, deliver: Deliver) -> Subscription:
        """Consumes the queue that a route leads to."""
        self.prepare(route)
        with self._translated():
            subscription = Subscription(self, self._connection.channel(), route.queue, deliver)
        if prefetch:
            subscription.widen(prefetch)
        return subscription

    def listen(self, deliver: Callable[[Message], None], *routes: Route) -> None:
        """Hears exchanges through a queue that goes with this link, and that drops its oldest when it is full."""
        queue = f"{routes[0].exchange}.listener.{new_id()[:12]}"
        with self._translated():
            channel = self._connection.channel()
            self._watch(channel)
            channel.queue_declare(queue, exclusive=True, arguments={"x-queue-type": "classic", "x-max-length": 10_000})
            for route in routes:
                self.prepare(route)
                channel.queue_bind(queue, route.exchange, route.key)
            channel.add_on_cancel_callback(lambda _: self.fail(f"{queue} has gone"))
            consume(
                channel, queue, lambda _, __, properties, body: deliver(message_of(properties, body)), auto_ack=True
            )

    def count(self, queue: str) -> tuple[int, int] | None:
        """A queue's waiting messages and its consumers, or None if there is no such queue."""
        with self._translated():
            if not (self._counting and self._counting.is_open):
                self._counting = self._connection.channel()
            try:
                found = self._counting.queue_declare(queue, passive=True).method
            except exceptions.ChannelClosedByBroker as error:
                if error.reply_code != 404:
                    raise
                return None
        return found.message_count, found.consumer_count

    def delete(self, queue: str) -> None:
        with self._translated():
            self._plain.queue_delete(queue)

    def goodbye(self) -> bool:
        """Closes once all that was published or acknowledged has gone out. Says whether the broker answered."""
        self._connection.abort(0)
        return self._closed_by_us

    def close(self) -> None:
        self.fail("the connection was closed")
        self._connection.abort(0)
        self._closed(ConnectionError())
        self.disown()  # pika leaves the socket open when the broker does not answer its goodbye
        self._connection._ioloop_thread.join(0.5)
        _close_poller(self._connection._connection)

    @property
    def _socket(self) -> Any:
        return getattr(self._connection._connection._transport, "_sock", None)

    def disown(self) -> None:
        """Lets go of the socket without a word to the broker, as a forked child must."""
        if self._socket is not None:
            self._socket.close()


def _close_poller(inner: Any) -> None:
    """pika leaves three descriptors of each ended connection to the garbage collector."""
    with contextlib.suppress(AssertionError):  # it is still polling
        inner.ioloop.close()


def _properties(route: Route, message: Message) -> pika.BasicProperties:
    headers: Any = message.headers
    return pika.BasicProperties(
        delivery_mode=2,
        expiration=route.expiration,
        type=message.type,
        message_id=message.id,
        timestamp=message.timestamp,
        headers=headers,
    )


def _parameters(address: Address, name: str, timeout: float) -> pika.ConnectionParameters:
    parameters = pika.ConnectionParameters(
        address.host,
        address.port,
        address.vhost,
        pika.PlainCredentials(address.user, address.password),
        heartbeat=address.heartbeat,
        socket_timeout=timeout,
        stack_timeout=timeout,
        client_properties={"connection_name": name},
    )
    if (tls := address.tls) is not None:
        try:
            context = ssl.create_default_context(cafile=tls.get("cacertfile"))
            if "certfile" in tls:
                context.load_cert_chain(tls["certfile"], tls.get("keyfile"), password="")
        except OSError as error:
            files = ", ".join(value for option, value in tls.items() if option.endswith("file"))
            raise BrokerRefused(f"cannot load {files} as unencrypted PEM files: {error.strerror}") from None
        parameters.ssl_options = pika.SSLOptions(context, tls.get("server_name_indication", address.host))
    return parameters
